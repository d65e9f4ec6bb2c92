"""What a suspended asyncio task is waiting for, where that is not one of the context's waits.

asyncio has no public way to ask, so this reads the task's coroutines. The tests run it on the oldest and the newest
Python; on one where it saw nothing, a call would keep its slot or its memory for longer, or lose an asyncio timer.
"""

import asyncio
import gc
from collections.abc import Iterator
from types import MethodType
from typing import Any


def lock_awaited(task: asyncio.Task[Any]) -> asyncio.Future[Any] | None:
    """The future that gives the task its turn, if it is in line for a semaphore or a lock."""
    future = _future(task)
    in_line = future and not future.done() and any(_is(each, "locks", "acquire") for each in _coroutines(task))
    return future if in_line else None


def has_timer(task: asyncio.Task[Any]) -> bool:
    """Whether the task is within `asyncio.timeout`, `wait_for`, or `wait` with a timeout."""
    for coroutine in _coroutines(task):
        frame = coroutine.cr_frame
        if frame.f_globals.get("__name__") == "reach_core.engine.context":  # its deadlines are recorded
            break
        if _is(coroutine, "tasks", "wait_for", "wait") and frame.f_locals["timeout"] is not None:
            return True
        # An open `async with` keeps its manager, or that one's `__aexit__`, on the coroutine's stack.
        held = (each.__self__ if type(each) is MethodType else each for each in gc.get_referents(coroutine))
        if any(type(each) is asyncio.Timeout and each.when() for each in held):
            return True
    return False


def awaits_tasks(task: asyncio.Task[Any]) -> bool:
    """Whether the task waits only for other tasks: one, a gather, a group, `wait` or `as_completed`."""
    future = _future(task)
    if isinstance(future, asyncio.Task) or hasattr(future, "_children"):
        return True
    return any(
        _is(each, "tasks", "wait", "_wait_for_one") or _is(each, "taskgroups", "__aexit__")
        for each in _coroutines(task)
    )


def _future(task: asyncio.Task[Any]) -> asyncio.Future[Any] | None:
    return getattr(task, "_fut_waiter", None)


def _coroutines(task: asyncio.Task[Any]) -> Iterator[Any]:
    awaited: Any = task.get_coro()
    while getattr(awaited, "cr_frame", None):
        yield awaited
        awaited = awaited.cr_await


def _is(coroutine: Any, module: str, *names: str) -> bool:
    return coroutine.cr_code.co_name in names and coroutine.cr_frame.f_globals["__name__"] == f"asyncio.{module}"
