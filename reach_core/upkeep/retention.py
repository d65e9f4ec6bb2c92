"""Deletes finished tasks that are past `retention`, or over `max_finished_tasks`."""

import asyncio
import heapq
from collections import defaultdict
from itertools import islice

from reach_core.engine.runtime import Runtime
from reach_core.engine.stored import Stored, load
from reach_core.protocol import keys
from reach_core.protocol.ids import first_id_at
from reach_core.protocol.states import ENDED, State
from reach_core.storage import Add, Change, Delete, Dequeue, Equals, Operation, Unindex

_PAGE = 200
_CALLS_AT_ONCE = 1000


async def forget_old_tasks(runtime: Runtime) -> None:
    store, config = runtime.store, runtime.config
    cutoff = runtime.session.now() - config.retention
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
    firsts = {stored.call.message_id: stored for stored in await load(runtime.session, [id for id, _ in tasks])}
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
    """The first call goes first, so nothing can reopen half a task; the index entry last, so a crash leaves a trail."""
    session = runtime.session
    outcome = first and first.outcome
    if first and not (outcome and outcome.at < cutoff and outcome.state is state):
        return False
    alone = first and keys.CALLS not in first.record
    others = [] if alone else await load(session, await session.members(keys.calls_of(id)))
    if any(stored.call.state not in ENDED for stored in others):
        return False  # its cancellation is still under way

    pages = [_removal(others[start : start + _PAGE]) for start in range(0, len(others), _PAGE)] or [[]]
    changes = [Change([], operations, []) for operations in pages]
    changes[-1].operations.append(Unindex(keys.tasks_in(state), id))
    if first:
        call = first.call
        changes[0].guards.append(Equals(keys.call(id), keys.OUTCOME, first.record[keys.OUTCOME]))
        changes[0].operations += _removal([first])
        changes[0].operations += Unindex(keys.tasks_of(call.called), id), Add(keys.TOTALS, {state.value: -1})
        changes[0].operations += [Delete(keys.ALARMS, (keys.budget_alarm(id),))]
        changes[0].operations += [Delete(keys.submission(call.called, call.key))] if call.key is not None else []
    for change in changes:
        if await session.send_now(change, urgent=False) is not None:
            return False
    return True


def _removal(calls: list[Stored]) -> list[Operation]:
    operations: list[Operation] = []
    for stored in calls:
        call, id = stored.call, stored.call.message_id
        operations += map(Delete, (keys.call(id), keys.journal(id), keys.notes(id)))
        operations += Delete(keys.results(call.task_id, call.agent), (id,)), Unindex(keys.MESSAGES, id)
        operations += Unindex(keys.calls_of(call.task_id), id), Dequeue(keys.chore("sweep", id))
        if call.edition:  # an operator's action lifts a TTL, and leaves its timer to run out
            operations.append(Dequeue(keys.chore("expire", id)))
    return operations
