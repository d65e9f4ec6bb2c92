"""Knows whether a call is running or only waiting, which is what makes waiting free.

Each asyncio task that uses the call's context is a *branch*. A branch is busy unless it is in one of the context's
waits or in line for a semaphore, or has forked branches that are still going. The call holds a slot, and its
`timeout` runs, exactly while something is busy.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from msgspec import Struct

from reach_core.config import Lane
from reach_core.engine.awaiting import awaits_tasks, has_timer, lock_awaited
from reach_core.errors import UsageError
from reach_core.protocol.records import CHOSEN_WAITS

_T = TypeVar("_T")


class Slots:
    """One agent's `concurrency` in one worker: a limit for each lane, and the highest of those for all together.

    Calls that resume get a freed slot before the store's queues do.
    """

    def __init__(self, limits: dict[Lane, int], on_free: Callable[[], None]) -> None:
        self.free = max(limits.values())
        self.free_in = dict(limits)
        self.idle = dict.fromkeys(limits, 0)
        self._lines: dict[Lane, deque[Activity]] = {lane: deque() for lane in limits}
        self._in_line = 0
        self._on_free = on_free

    def take(self, lane: Lane) -> bool:
        if not self.free or not self.free_in[lane]:
            return False
        self.free -= 1
        self.free_in[lane] -= 1
        return True

    def queue(self, lane: Lane, activity: Activity) -> None:
        self._lines[lane].append(activity)
        self._in_line += 1

    def give_back(self, lane: Lane) -> None:
        self.free += 1
        self.free_in[lane] += 1
        for next_lane, line in self._lines.items() if self._in_line else ():
            while line and self.free_in[next_lane]:
                self._in_line -= 1
                if line.popleft().offer_slot():
                    self.take(next_lane)
                    return
        self._on_free()


class Stopwatch(Struct):
    """Measures the time during which at least one `with` block is open."""

    _open: int = 0
    _total: float = 0

    @property
    def seconds(self) -> float:
        return self._total + (monotonic() if self._open else 0)

    def __enter__(self) -> None:
        self._total -= 0 if self._open else monotonic()
        self._open += 1

    def __exit__(self, *_: object) -> None:
        self._open -= 1
        self._total += 0 if self._open else monotonic()


class Wait(Struct):
    """`code` is "children", "person", "sleep", "backoff", "model", "replay" or "review"."""

    code: str
    label: str = ""
    until: float | None = None
    child: str | None = None
    branch: Branch | None = None


class Branch(Struct, eq=False):
    """`path` places the branch in the call, the same on every replay. Those in one `join` are awaited together."""

    parent: Branch | None
    path: str
    task: asyncio.Task[Any] | None = None
    """Cleared when the task is over: a cycle here would leave every call to the garbage collector."""
    join: str | None = None
    pauses: int = 0
    forks: int = 0
    gathers: int = 0
    adopted: int = 0


current_branch: ContextVar[Branch | None] = ContextVar("reach_branch", default=None)
in_step: ContextVar[bool] = ContextVar("reach_in_step", default=False)


class Activity:
    def __init__(self, slots: Slots, lane: Lane) -> None:
        self.main = Branch(None, "")
        self.waits: dict[asyncio.Future[Any], Wait] = {}
        self.ended = False
        self.idle_since: float | None = None
        self.running_since: float | None = None
        self._running_time = 0.0
        self._chosen_wait = False
        self.wait_time = 0.0
        self._slots = slots
        self._lane = lane
        self._busy = 1
        self._branches: dict[asyncio.Task[Any], Branch] = {}
        self._slot: asyncio.Event | None = None
        self._ask_for_slot()

    @property
    def running_time(self) -> float:
        return self._running_time + (monotonic() - self.running_since if self.running_since else 0)

    def is_settled(self, seconds: float) -> bool:
        """Whether the call has only waited for this long, and nothing it waits for has just arrived."""
        return bool(
            self.idle_since
            and monotonic() - self.idle_since >= seconds
            and self.waits
            and not any(future.done() for future in self.waits)
        )

    def pause_those_in_line(self) -> None:
        """While some branches wait for children, those queued behind them on a semaphore or lock are waiting too."""
        for task, branch in self._branches.items() if self.waits else ():
            if not branch.pauses and (turn := lock_awaited(task)):
                self._pause(branch)
                turn.add_done_callback(partial(self._resume, branch))

    def has_unrecorded_wait(self) -> bool:
        """Whether unloading would lose something: a timer of asyncio's, or work done beside the agent's own tasks."""
        return any(
            has_timer(task) or (branch.forks and branch.pauses == 1 and not awaits_tasks(task))
            for branch in (self.main, *self._branches.values())
            if (task := branch.task)
        )

    def branch(self) -> Branch:
        """The branch of the running task. A task that the agent made itself becomes one here."""
        if self.ended:
            raise asyncio.CancelledError
        if in_step.get():
            raise UsageError("a step is recorded as a whole, so it cannot use ctx to call, wait or record more steps")
        task = asyncio.current_task()
        if task is None or task is self.main.task:
            return self.main
        if task not in self._branches:
            if self.main.task and task.get_loop() is not self.main.task.get_loop():
                raise UsageError("ctx belongs to the worker's event loop: from a thread, use ctx.block_on(...)")
            parent = current_branch.get()
            while parent and parent.task not in self._branches:  # it has outlived the task that made it
                parent = parent.parent
            parent = parent or self.main
            parent.adopted += 1
            self._attach(Branch(parent, f"{parent.path}~{parent.adopted}", task), task)
            current_branch.set(self._branches[task])
        return self._branches[task]

    def fork(self, parent: Branch, path: str, work: Coroutine[Any, Any, _T], join: str | None) -> asyncio.Task[_T]:
        branch, context = Branch(parent, path, join=join), copy_context()
        context.run(current_branch.set, branch)
        branch.task = task = asyncio.get_running_loop().create_task(work, context=context)
        self._attach(branch, task)
        return task

    async def wait(self, future: asyncio.Future[_T], wait: Wait) -> _T:
        """Await the future without a slot."""
        branch = wait.branch = self.branch()
        self.waits[future] = wait
        self._pause(branch)
        try:
            return await future
        finally:
            del self.waits[future]
            self._resume(branch)
            await self.occupy()

    async def occupy(self) -> None:
        """Wait for the slot that a busy call has asked for."""
        while self._slot and not self.ended:
            await self._slot.wait()

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """Keep the call busy, even if this branch is taken to be waiting for tasks that it made."""
        self._add_busy(1)
        try:
            await self.occupy()
            yield
        finally:
            self._add_busy(-1)

    def offer_slot(self) -> bool:
        if slot := self._slot:
            self._slot = None
            slot.set()
        if self.ended or not self._busy or self.running_since:
            return False
        self.running_since = monotonic()
        return True

    def end(self) -> None:
        """Give up the slot, and cancel every branch but the one that is calling this."""
        if self.idle_since:
            self._leave_idle()
        self.ended = True
        self._stop_running()
        running = asyncio.current_task()
        for task in (self.main.task, *self._branches):
            if task and task is not running:
                task.cancel()
        self.main.task = None

    def _attach(self, branch: Branch, task: asyncio.Task[Any]) -> None:
        assert branch.parent
        self._branches[task] = branch
        task.add_done_callback(self._detach)
        self._add_busy(1)
        branch.parent.forks += 1
        if branch.parent.forks == 1:
            self._pause(branch.parent)

    def _detach(self, task: asyncio.Task[Any]) -> None:
        branch = self._branches.pop(task)
        branch.task = None
        assert branch.parent
        branch.parent.forks -= 1
        if not branch.parent.forks:
            self._resume(branch.parent)  # first, so that the call is not idle in between
        self._pause(branch)  # for good

    def _pause(self, branch: Branch) -> None:
        branch.pauses += 1
        if branch.pauses == 1:
            self._add_busy(-1)

    def _resume(self, branch: Branch, _turn: object = None) -> None:
        branch.pauses -= 1
        if not branch.pauses:
            self._add_busy(1)

    def _add_busy(self, amount: int) -> None:
        self._busy += amount
        if self.ended:
            return
        if not self._busy:
            self.idle_since = monotonic()
            self._chosen_wait = next((wait.code in CHOSEN_WAITS for wait in reversed(self.waits.values())), False)
            self._slots.idle[self._lane] += 1
            self._stop_running()
        elif self.idle_since:
            self._leave_idle()
            self._ask_for_slot()

    def _leave_idle(self) -> None:
        if self._chosen_wait and self.idle_since:
            self.wait_time += monotonic() - self.idle_since
        self.idle_since = None
        self._slots.idle[self._lane] -= 1

    def _ask_for_slot(self) -> None:
        if self._slot:
            return
        if self._slots.take(self._lane):
            self.running_since = monotonic()
        else:
            self._slot = asyncio.Event()
            self._slots.queue(self._lane, self)

    def _stop_running(self) -> None:
        if self.running_since:
            self._running_time, self.running_since = self.running_time, None
            self._slots.give_back(self._lane)
