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
_loops: dict[str, asyncio.AbstractEventLoop] = {}
_starting = threading.Lock()
_inherited_loops: list[asyncio.AbstractEventLoop] = []
"""In a forked child, the parent's loops. Garbage collection would close them, and unregister the parent's sockets."""


def background_loop(name: str) -> asyncio.AbstractEventLoop:
    """This process's loop of that name, which is started on first use."""
    with _starting:
        if name not in _loops:
            _loops[name] = loop = asyncio.new_event_loop()
            loop.set_default_executor(_ExecutorThatOutlastsMain())
            thread = threading.Thread(target=_serve, args=[loop], name=name, daemon=True)
            Context().run(thread.start)  # in an empty context, or it would count as part of the call that needed it
        return _loops[name]


def in_new_thread(function: Callable[[], _T], name: str) -> Future[_T]:
    """Not in a pool, which calls that wait for each other could fill, and from whose threads a fork is unsafe."""
    result: Future[_T] = Future()

    def run() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(function())
            except BaseException as error:
                result.set_exception(error)

    threading.Thread(target=run, name=name, daemon=True).start()
    return result


async def run_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, _T]) -> _T:
    """Await work on another loop. Context variables and cancellation go with it."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # When a task raises one of these, asyncio gives it to the task's waiter and also stops the loop.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


class _ExecutorThatOutlastsMain(ThreadPoolExecutor):
    """Runs jobs in place once the main thread has ended: Python then closes every pool, but `atexit` needs the loop."""

    def submit(self, job: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        if threading.main_thread().is_alive():
            return super().submit(job, *args, **kwargs)
        done: Future[_T] = Future()
        done.set_result(job(*args, **kwargs))
        return done


def _forget_loops() -> None:
    """A forked child has none of the threads that ran the loops, or that may have held the lock."""
    global _starting
    _starting = threading.Lock()
    _inherited_loops.extend(_loops.values())
    _loops.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_loops)
