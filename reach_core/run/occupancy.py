"""Keeps a session's next task from starting while code of the last one still runs.

A cancel ends a task in the store at once, but its worker hears of that later, a `finally` takes its time, and a thread
cannot be stopped at all. So each run in a session puts a mark on the session before it starts, and takes that off when
its tasks and threads have really ended. The mark of a dead worker does not count, and a thread that hangs is waited for
only for the agent's `timeout`.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from reach_core.calls.background import resolve
from reach_core.calls.outgoing import Outgoing
from reach_core.calls.runtime import Runtime
from reach_core.config import Lane
from reach_core.protocol import keys
from reach_core.run.writer import Writer


class Occupancy:
    def __init__(self, runtime: Runtime, session: str, lane: Lane) -> None:
        self._lane = lane
        self._runtime = runtime
        self._session = keys.session(session)
        self._mark = keys.BUSY + runtime.connection.new_id()
        self._threads: set[asyncio.Future[None]] = set()

    async def begin(self, writer: Writer) -> None:
        commit = writer.commit()
        commit.put(self._session, self._mark, self._runtime.connection.owner.encode())
        await writer.store(commit)

    def watching(self, function: Callable[[], Any]) -> Callable[[], Any]:
        """Wrap a function that is about to run in a thread."""
        loop = asyncio.get_running_loop()
        ended: asyncio.Future[None] = loop.create_future()
        self._threads.add(ended)

        def note_end() -> None:
            self._threads.discard(ended)
            resolve(ended, None)

        def watched() -> Any:
            try:
                return function()
            finally:
                with suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(note_end)

        return watched

    def end(self, tasks: Iterable[asyncio.Task[Any] | None], timeout: float) -> None:
        """The run has stopped, and these tasks have been cancelled."""
        running = {task for task in tasks if task and not task.done() and task is not asyncio.current_task()}
        if running or self._threads:
            self._runtime.connection.spawn(self._end_after([*running, *self._threads], timeout))
        else:
            self._unmarking().send()

    async def _end_after(self, running: list[asyncio.Future[Any]], timeout: float) -> None:
        await asyncio.wait(running, timeout=timeout)
        outgoing = self._unmarking()
        outgoing.enqueue(keys.JOBS, keys.job("turn", self._session))
        outgoing.send()

    def _unmarking(self) -> Outgoing:
        outgoing = Outgoing(self._runtime, self._lane)  # in the lane of the marking, which it must not overtake
        outgoing.delete(self._session, [self._mark])
        return outgoing
