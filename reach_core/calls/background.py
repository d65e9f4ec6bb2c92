"""The asyncio tasks of a `Reach` that belong to no call. They last until it closes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context
from typing import Any, TypeVar

_T = TypeVar("_T")
_log = logging.getLogger("reach")
_RESTART_AFTER = 1


class Background:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run work once. An exception is logged."""
        task = asyncio.create_task(work, context=Context())
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def keep_running(self, loop: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        """Run an endless loop that others depend on. After an exception, which is logged, it starts again."""
        return self.spawn(_restart_on_error(loop))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            _log.error("background work failed", exc_info=error)


def resolve(future: asyncio.Future[_T], result: _T | Exception) -> None:
    """Give a future its result or exception, unless its waiter has gone."""
    if future.done():
        return
    if isinstance(result, Exception):
        future.set_exception(result)
    else:
        future.set_result(result)


async def _restart_on_error(loop: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await loop()
        except Exception:
            _log.exception("background work failed, and starts again")
        await asyncio.sleep(_RESTART_AFTER)
