"""Deletes finished tasks that are past `retention`, or over `max_finished_tasks`.

This works on a full store, and in several workers at once. A task with a record that cannot be read is left whole.
"""

import asyncio
from collections import defaultdict

from msgspec import DecodeError

from reach_core.calls.connection import Connection
from reach_core.calls.deletion import deletion
from reach_core.calls.runtime import Runtime
from reach_core.calls.stored import Stored, load
from reach_core.logs import get_logger
from reach_core.models.completer import Completer
from reach_core.protocol import keys
from reach_core.protocol.ids import first_id_at
from reach_core.protocol.states import ENDED, State
from reach_core.worker.endings import first_to_end

_PAGE = 200
_CALLS_AT_ONCE = 1000
_LISTED_AHEAD = 0.1
"""Finding the first to end can mean reading every outcome, so one search also finds this share of the cap."""
_UNREADABLE = (DecodeError, ValueError)

_Task = tuple[str, State]
"""A task's id, and the state that it is listed under."""


class Retention:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._reported: set[str] = set()
        self._next_to_go: list[_Task] = []
        self._listed_at = 0.0

    async def forget_old_tasks(self) -> None:
        await self._forget_expired()
        if cap := self._runtime.config.max_finished_tasks:
            await self._forget_excess(cap)

    async def _forget_expired(self) -> None:
        store = self._runtime.store
        cutoff = self._runtime.connection.now() - self._runtime.config.retention
        for state in ENDED:
            after = ""
            while ids := await store.scan(keys.tasks_in(state), after=after, before=first_id_at(cutoff), limit=_PAGE):
                await self._forget_page([(id, state) for id in ids], cutoff)
                after = ids[-1]

    async def _forget_excess(self, cap: int) -> None:
        """The first to end go first. One that cannot go yet stays on top of the cap, so that none goes in its place."""
        if not (excess := await self._count_over(cap)):
            return
        if len(self._next_to_go) < excess:
            self._next_to_go = await first_to_end(self._runtime.store, excess + int(cap * _LISTED_AHEAD))
            self._listed_at = self._runtime.connection.now()
        # Counted again after listing: if another worker deletes in between, this one deletes too few, never too many.
        tasks = self._next_to_go[: await self._count_over(cap)]
        deleted = 0
        for start in range(0, len(tasks), _PAGE):
            deleted += await self._forget_page(tasks[start : start + _PAGE], self._listed_at)
        # If one could not go, was gone, or has been reopened and ended again, the list is out of date.
        self._next_to_go = self._next_to_go[deleted:] if deleted == len(tasks) else []

    async def _count_over(self, cap: int) -> int:
        [totals] = await self._runtime.store.read([keys.TOTALS], [state.value for state in ENDED])
        return max(0, sum(map(int, totals.values())) - cap)

    async def _forget_page(self, tasks: list[_Task], cutoff: float) -> int:
        """Delete those that ended before the cutoff, and return how many that was."""
        connection = await self._runtime.connection_for_deleting()
        try:
            firsts = {stored.call.message_id: stored for stored in await load(connection, [id for id, _ in tasks])}
            groups = _in_groups(tasks, firsts)
        except _UNREADABLE as error:
            if len(tasks) > 1:  # the error does not say whose record it is
                return sum([await self._forget_page([task], cutoff) for task in tasks])
            [(id, _)] = tasks
            self._report(id, error)
            return 0
        deleted = 0
        for group in groups:
            deletions = (self._forget(connection, id, state, firsts.get(id), cutoff) for id, state in group)
            deleted += sum(await asyncio.gather(*deletions))
        return deleted

    async def _forget(self, connection: Connection, id: str, state: State, first: Stored | None, cutoff: float) -> bool:
        """Say whether the task was there and has been deleted. `first` is its first call."""
        try:
            outcome = first and first.outcome
            if first and not (outcome and outcome.at < cutoff and outcome.state is state):
                return False
            alone = first and keys.CALLS not in first.record
            others = [] if alone else await load(connection, await connection.members(keys.calls_of(id)))
            if any(stored.call.state not in ENDED for stored in others):
                return False  # its cancellation is still under way
            if first and first.call.session and not await self._release_from_session(first.call.session, id):
                return False
        except _UNREADABLE as error:
            self._report(id, error)
            return False

        for change in await deletion(connection, id, state, first, others):
            if await connection.send_now(change, urgent=False) is not None:
                return False
        return first is not None

    async def _release_from_session(self, session: str, id: str) -> bool:
        """Have the session's histories copy what they still need of the task, and say whether it may go."""
        may_write = not self._runtime.connection.is_stalled  # or a full store would hold up the other deletions
        return await self._runtime.service(Completer).before_deletion(session, id, may_write=may_write)

    def _report(self, id: str, error: Exception) -> None:
        if id not in self._reported:
            self._reported.add(id)
            get_logger().warning("retention passes over a task with an unreadable record", task_id=id, error=str(error))


def _in_groups(tasks: list[_Task], firsts: dict[str, Stored]) -> list[list[_Task]]:
    """Tasks go in groups, so that neither memory nor the store's pauses grow with the number of large ones."""
    groups: defaultdict[int, list[_Task]] = defaultdict(list)
    calls = 0
    for id, state in tasks:
        groups[calls // _CALLS_AT_ONCE].append((id, state))
        calls += 1 + (int(firsts[id].record.get(keys.CALLS, 0)) if id in firsts else 0)
    return list(groups.values())
