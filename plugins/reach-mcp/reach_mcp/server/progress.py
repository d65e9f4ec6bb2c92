"""A task's stream, as the progress of the request that waits for it."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from mcp.server.session import ServerSession

from reach_core import ReachError, State, Task, TaskStatus

_FIRST_HEARTBEAT = 0.1
_LONGEST_HEARTBEAT = 2
"""Many clients give up on a request that has been silent for a while."""
_LEAST_STEP = 1e-6
_CATCH_UP_WITHIN = 1


def describe(status: TaskStatus) -> str:
    """It leaves out the reason, which may be a question that is meant for the operators alone."""
    doing = "waits for a person" if status.state is State.MANUAL_REVIEW else f"is {status.state}"
    return f"Task {status.task_id} {doing}. Calls so far: {status.calls}."


class Progress:
    def __init__(self, session: ServerSession, task: Task[Any]) -> None:
        self._session = session
        self._task = task
        self._value: float | None = None
        self._total: float | None = None
        self._in_turn = asyncio.Lock()
        self._has_ended = asyncio.Event()

    @asynccontextmanager
    async def reporting(self) -> AsyncIterator[None]:
        loops = [asyncio.create_task(self._follow_stream()), asyncio.create_task(self._beat())]
        try:
            yield
        finally:
            for loop in loops:
                loop.cancel()
            with anyio.CancelScope(shield=True):
                await asyncio.wait(loops)

    async def catch_up(self) -> None:
        """Once the task has ended, let its last events go out before its result does."""
        with anyio.move_on_after(_CATCH_UP_WITHIN):
            await self._has_ended.wait()

    async def _follow_stream(self) -> None:
        with suppress(ReachError):  # the request itself reports that
            async for event in self._task.stream():
                if event.kind == "emit":
                    await self._report_emitted(event.data)
        self._has_ended.set()

    async def _beat(self) -> None:
        """Say how the task stands whenever it has been silent: soon at first, and then less often."""
        pause = _FIRST_HEARTBEAT
        while True:
            before = self._value
            await asyncio.sleep(pause)
            if self._value == before:
                with suppress(ReachError):
                    await self._report(0, describe(await self._task.status()))
            pause = min(2 * pause, _LONGEST_HEARTBEAT)

    async def _report_emitted(self, data: Any) -> None:
        match data:
            case {"progress": int(value) | float(value)}:
                total, message = data.get("total"), data.get("message")
                self._total = total if isinstance(total, int | float) else None
                await self._report(value, message if isinstance(message, str) else None)
            case _:
                message = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
                await self._report(0 if self._total else int(self._value or 0) + 1, message)

    async def _report(self, value: float, message: str | None) -> None:
        """The protocol wants each value above the last, so news that brings no progress makes the least step."""
        async with self._in_turn:
            if self._value is not None and value <= self._value:
                value = self._value + _LEAST_STEP
            self._value = value
            await self._session.report_progress(value, self._total, message)
