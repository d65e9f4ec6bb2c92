"""The event loop that old async functions run on.

It is not the worker's, which a `time.sleep` or a `sys.exit` would harm. There is one for the whole process, because a
client kept in a module belongs to the loop that first used it. A blocking proxy would stop that loop, and with it the
very function it waits for. So each task runs in a greenlet, from which plain code can wait while the others go on.
"""

import asyncio
import threading
import types
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet

from reach_gateway.loops import background_loop

_T = TypeVar("_T")


class _Runner(greenlet):
    """Runs one task's coroutine."""


def shared_loop() -> asyncio.AbstractEventLoop:
    loop = background_loop("reach-gateway")
    if not loop.get_task_factory():
        loop.set_task_factory(_create_task)
    return loop


def block(wait: Callable[[], _T]) -> _T:
    """Call a function that blocks. On the shared loop, only the calling task stands still."""
    if not isinstance(getcurrent(), _Runner):
        return wait()
    outcome: Future[_T] = Future()

    def wait_aside() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(wait())
            except BaseException as error:
                outcome.set_exception(error)

    # Not a pool: calls that wait for each other could fill it.
    threading.Thread(target=wait_aside, name="reach-gateway-wait", daemon=True).start()
    return _drive(asyncio.wrap_future(outcome).__await__())


def _create_task(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> asyncio.Task[Any]:
    async def in_a_greenlet() -> Any:
        return await _relay(work)

    task = asyncio.Task(in_a_greenlet(), loop=loop, **options)
    task.add_done_callback(lambda _: work.close())  # it may have been cancelled before it began
    return task


@types.coroutine
def _relay(work: Coroutine[Any, Any, _T]) -> Generator[Any, None, Any]:
    """The loop's side: pass each future that the greenlet waits for to the task, and each wake-up back."""
    runner = _Runner(_drive)
    runner.gr_context = getcurrent().gr_context
    awaited = runner.switch(work)
    while not runner.dead:
        try:
            yield awaited
        except GeneratorExit:  # from the collector, perhaps on another thread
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
