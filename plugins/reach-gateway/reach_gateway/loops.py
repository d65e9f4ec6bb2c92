"""Event loops beside the worker's, each in a thread that belongs to no call and does not keep the process alive."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeVar

_T = TypeVar("_T")
_loops: dict[tuple[int, str], asyncio.AbstractEventLoop] = {}
"""By process as well, since a forked child has its parent's entries but not their threads."""
_starting = threading.Lock()


def background_loop(name: str) -> asyncio.AbstractEventLoop:
    """This process's loop of that name, which is started on first use."""
    with _starting:
        if (key := (os.getpid(), name)) not in _loops:
            _loops[key] = loop = asyncio.new_event_loop()
            loop.set_default_executor(_UntilTheEnd())
            Context().run(threading.Thread(target=_serve, args=[loop], name=name, daemon=True).start)
        return _loops[key]


async def run_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, _T]) -> _T:
    """Await work on another loop. Context variables and cancellation go with it."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # a task has passed it to its waiter as well
            loop.run_forever()


class _UntilTheEnd(ThreadPoolExecutor):
    """Python closes every pool as the main thread ends, when other threads and `atexit` may still need the loop."""

    def submit(self, job: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        if threading.main_thread().is_alive():
            return super().submit(job, *args, **kwargs)
        done: Future[_T] = Future()
        done.set_result(job(*args, **kwargs))
        return done
