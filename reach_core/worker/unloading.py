"""Keeps the waiting calls in a worker's memory within `max_waiting`.

A call that is unloaded replays when one of its recorded waits ends. That loses nothing if all it does is wait on `ctx`.
Tasks and timers of the agent's own would stop, though. So calls that have those go last, and are loaded again as soon
as there is room.
"""

from collections.abc import Callable, Collection, Iterable
from enum import IntEnum
from time import monotonic

from reach_core.calls.commit import Commit
from reach_core.calls.runtime import Runtime
from reach_core.protocol import keys
from reach_core.run.run import Run
from reach_core.run.slots import Slots
from reach_core.run.timers import has_timer

_SETTLED_AFTER = 0.025
_PAGE = 500
_MARGIN = 200
"""So many more calls may wait in memory until they have settled and can go."""


class Loss(IntEnum):
    """What unloading a call would stop."""

    NOTHING = 0
    PROBABLY_NOTHING = 1  # it has tasks of its own, but those that are not in an effect seem to wait for the others
    OWN_WORK = 2


def loss_of(run: Run) -> Loss:
    if has_timer(run.tree):
        return Loss.OWN_WORK
    if run.tree.all_blocked:
        return Loss.NOTHING
    return Loss.PROBABLY_NOTHING if run.tree.only_parents_run else Loss.OWN_WORK


def may_go(run: Run) -> bool:
    return run.slot.has_waited(_SETTLED_AFTER) and run.can_unload


def unload(run: Run) -> None:
    run.unload(reload=loss_of(run) is not Loss.NOTHING)


class Unloading:
    def __init__(
        self, runtime: Runtime, runs: dict[str, Run], queues: Collection[str], may_reload: Callable[[str], bool]
    ) -> None:
        self._may_reload = may_reload
        self._runtime = runtime
        self._runs = runs
        self._queues = {queue.encode() for queue in queues}
        self._max_waiting = runtime.config.worker.max_waiting
        self._unload_after = runtime.config.worker.unload_after
        self._reloaded_up_to = ""
        self._room = self._max_waiting + _MARGIN

    def add_queues(self, queues: Collection[str]) -> None:
        self._queues |= {queue.encode() for queue in queues}

    def is_crowded(self, slots: Iterable[Slots]) -> bool:
        """Whether the worker should claim no more until `make_room` has caught up."""
        return len(self._runs) > self._room and sum(sum(each.idle.values()) for each in slots) > self._room

    def make_room(self) -> None:
        waiting = [run for run in self._runs.values() if run.slot.idle_since]
        self._unload_some(waiting)
        # Those that have had time to go and are still here cannot, and must not keep the worker from other work.
        settled_at = monotonic() - 2 * _SETTLED_AFTER
        staying = sum(0 < (run.slot.idle_since or 0) < settled_at for run in waiting)
        self._room = max(self._max_waiting, staying) + _MARGIN

    def _unload_some(self, waiting: list[Run]) -> None:
        surplus = len(waiting) - self._max_waiting
        if surplus <= 0 and self._unload_after is None:
            return
        with_own_work = []
        for run in reversed(waiting):  # the newest are the furthest from being woken
            if (surplus > 0 or self._waits_long(run)) and may_go(run):
                if (loss := loss_of(run)) is Loss.NOTHING:
                    run.unload(reload=False)
                    surplus -= 1
                else:
                    with_own_work.append((loss, run.slot.idle_since or 0, run))
        # Calls that cannot go just yet may be able to in a moment, and should go before these. One always stays,
        # so that even with no room at all each gets its turn to finish its own work.
        room_for_these = max(1, self._max_waiting - self._pinned(waiting))
        surplus = min(surplus, len(with_own_work) - room_for_these)
        for _, _, run in sorted(with_own_work, key=lambda each: each[:2])[: max(0, surplus)]:
            run.unload(reload=True)

    async def reload(self) -> None:
        """Queue as many of the calls that want loading again as there is room for."""
        store = self._runtime.store
        ids = await store.scan(keys.TO_RELOAD, after=self._reloaded_up_to, limit=_PAGE)
        self._reloaded_up_to = ids[-1] if len(ids) == _PAGE else ""
        if not ids:
            return
        staying = [run for run in self._runs.values() if run.slot.idle_since and loss_of(run) is not Loss.NOTHING]
        room, commit = max(1, self._max_waiting) - len(staying), Commit(self._runtime)
        for id, queue in zip(ids, await store.pick([(keys.call(id), keys.RELOAD) for id in ids]), strict=True):
            if queue is None:  # it has been woken, or has ended
                commit.reload(id, None)
            elif queue in self._queues and room > 0 and self._may_reload(id):
                commit.reload(id, queue)
                room -= 1
        await commit.apply()

    def _waits_long(self, run: Run) -> bool:
        """Whether the wait is, or will be, longer than `unload_after`."""
        if self._unload_after is None:
            return False
        waits = run.waits
        if any(wait.is_in_line for wait in waits):
            return False  # it would lose its place
        far_off = self._runtime.connection.now() + self._unload_after
        has_lasted = monotonic() - (run.slot.idle_since or 0) >= self._unload_after
        return has_lasted or all(
            wait.until and wait.until > far_off and not (wait.child or wait.mailbox) for wait in waits
        )

    @staticmethod
    def _pinned(waiting: list[Run]) -> int:
        return sum(not run.agent.is_async or not run.options.repeatable for run in waiting)
