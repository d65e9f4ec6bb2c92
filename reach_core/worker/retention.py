"""Deletes finished tasks that are past `retention`, or over `max_finished_tasks`."""

import asyncio
import heapq
from collections import defaultdict
from itertools import islice

from reach_core.calls.deletion import deletion
from reach_core.calls.runtime import Runtime
from reach_core.calls.stored import Stored, load
from reach_core.protocol import keys
from reach_core.protocol.ids import first_id_at
from reach_core.protocol.states import ENDED, State

_PAGE = 200
_CALLS_AT_ONCE = 1000


async def forget_old_tasks(runtime: Runtime) -> None:
    store, config = runtime.store, runtime.config
    cutoff = runtime.connection.now() - config.retention
    for state in ENDED:
        after = ""
        while ids := await store.scan(keys.tasks_in(state), after=after, before=first_id_at(cutoff), limit=_PAGE):
            await _forget_all(runtime, [(id, state) for id in ids], cutoff)
            after = ids[-1]
    while config.max_finished_tasks:
        [totals] = await store.read([keys.TOTALS], [state.value for state in ENDED])
        if (excess := min(_PAGE, sum(map(int, totals.values())) - config.max_finished_tasks)) <= 0:
            return
        pages = [[(id, state) for id in await store.scan(keys.tasks_in(state), limit=excess)] for state in ENDED]
        if not await _forget_all(runtime, list(islice(heapq.merge(*pages), excess)), float("inf")):
            return


async def _forget_all(runtime: Runtime, tasks: list[tuple[str, State]], cutoff: float) -> bool:
    """Tasks go in groups, so that neither memory nor the store's pauses grow with the number of large ones."""
    firsts = {stored.call.message_id: stored for stored in await load(runtime.connection, [id for id, _ in tasks])}
    groups: defaultdict[int, list[tuple[str, State]]] = defaultdict(list)
    calls = 0
    for id, state in tasks:
        groups[calls // _CALLS_AT_ONCE].append((id, state))
        calls += 1 + (int(firsts[id].record.get(keys.CALLS, 0)) if id in firsts else 0)
    gone = []
    for group in groups.values():
        gone += await asyncio.gather(*(_forget(runtime, id, state, firsts.get(id), cutoff) for id, state in group))
    return any(gone)


async def _forget(runtime: Runtime, id: str, state: State, first: Stored | None, cutoff: float) -> bool:
    connection = runtime.connection
    outcome = first and first.outcome
    if first and not (outcome and outcome.at < cutoff and outcome.state is state):
        return False
    alone = first and keys.CALLS not in first.record
    others = [] if alone else await load(connection, await connection.members(keys.calls_of(id)))
    if any(stored.call.state not in ENDED for stored in others):
        return False  # its cancellation is still under way

    for change in deletion(id, state, first, others):
        if await connection.send_now(change, urgent=False) is not None:
            return False
    return True
