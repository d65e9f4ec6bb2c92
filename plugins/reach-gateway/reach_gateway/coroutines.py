"""The event loop that wrapped async functions run on.

It is not the worker's, which a `time.sleep` or a `sys.exit` would harm. There is one for the whole process, because a
client kept in a module belongs to the loop that first used it.

A proxy is a plain function that blocks. Called on this loop it would stop the loop, perhaps with the very function that
it waits for. So each task runs in a greenlet: a call stack of its own that can be paused from any depth, with no
`await`. A proxy pauses its task's greenlet, and the loop goes on with the other tasks.
"""

import asyncio
import os
import types
from collections.abc import Callable, Coroutine, Generator
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet

from reach_gateway.loops import background_loop, in_new_thread

_T = TypeVar("_T")


class _Runner(greenlet):
    """Runs one task's coroutine."""

    process_id: int


def shared_loop() -> asyncio.AbstractEventLoop:
    loop = background_loop("reach-gateway")
    if not loop.get_task_factory():
        loop.set_task_factory(_create_task)
    return loop


def block(wait: Callable[[], _T]) -> _T:
    """Call a function that blocks. On the shared loop, only the calling task stands still."""
    runner = getcurrent()
    # A child that was forked from a task has a copy of its greenlet, but no loop that could resume it.
    if not isinstance(runner, _Runner) or runner.process_id != os.getpid():
        return wait()
    result = in_new_thread(wait, "reach-gateway-wait")
    return _drive(asyncio.wrap_future(result).__await__())


def _create_task(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> asyncio.Task[Any]:
    async def in_a_greenlet() -> Any:
        return await _relay(work)

    task = asyncio.Task(in_a_greenlet(), loop=loop, **options)
    task.add_done_callback(lambda _: work.close())  # or one cancelled before it began warns "never awaited"
    return task


@types.coroutine
def _relay(work: Coroutine[Any, Any, _T]) -> Generator[Any, None, Any]:
    """The loop's side: pass each future that the greenlet waits for to the task, and each wake-up back."""
    runner = _Runner(_drive)
    runner.process_id = os.getpid()
    runner.gr_context = getcurrent().gr_context
    awaited = runner.switch(work)
    while not runner.dead:
        try:
            yield awaited
        except GeneratorExit:  # garbage collection, perhaps on another thread, from which no switch is possible
            raise
        except BaseException as error:
            awaited = runner.switch(error)
        else:
            awaited = runner.switch(None)
    return awaited


def _drive(steps: Coroutine[Any, Any, _T] | Generator[Any, None, _T]) -> _T:
    """The greenlet's side: what `await` does, from a plain function."""
    loop, error = getcurrent().parent, None
    assert loop is not None
    while True:
        try:
            awaited = steps.send(None) if error is None else steps.throw(error)
        except StopIteration as end:
            result: _T = end.value
            return result
        error = loop.switch(awaited)
