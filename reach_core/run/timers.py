"""Finds the timeouts that an agent has set with asyncio or anyio. Only this module rests on their internals.

There is no public way to ask which timeouts surround a suspended task, so this reads the task's coroutines. The tests
run it on the oldest and the newest Python. A timeout that it misses never causes an effect to run: the replay waits
for it to pass again, or the call is unloaded sooner than it might have been.
"""

import asyncio
import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from math import inf
from types import AsyncGeneratorType, MethodType
from typing import Any, NamedTuple

from reach_core.run.branches import Branch, Tree


class Timer(NamedTuple):
    has_expired: bool
    expire: Callable[[], object]


def timers_around(branch: Branch) -> list[Timer]:
    """The timeouts that could cancel what the branch awaits, innermost first."""
    found: list[Timer] = []
    for each in branch.lineage():
        found += reversed([timer for coroutine in _coroutines(each) for timer in _timers_in(coroutine)])
    return found


def has_timer(tree: Tree) -> bool:
    """Whether any branch is within a timeout, or in `asyncio.sleep`."""
    coroutines = (coroutine for branch in tree.branches for coroutine in _coroutines(branch))
    return any(_is_asyncio(coroutine, "sleep") or any(_timers_in(coroutine)) for coroutine in coroutines)


def _coroutines(branch: Branch) -> Iterator[Any]:
    """The agent's own coroutines and async generators in a suspended task, outermost first, up to a call of `ctx`."""
    awaited: Any = branch.task and branch.task.get_coro()
    while awaited is not None:
        if type(awaited).__name__ == "async_generator_asend":  # what `async for` awaits
            awaited = gc.get_referents(awaited)[0]
        frame = _frame(awaited)
        if not frame or frame.f_globals.get("__name__") == "reach_core.run.context":
            return
        yield awaited
        awaited = _awaited_by(awaited)


def _awaited_by(coroutine: Any) -> Any:
    awaited = coroutine.ag_await if isinstance(coroutine, AsyncGeneratorType) else coroutine.cr_await
    if awaited is not None:
        return awaited
    # While a cancel is thrown through a coroutine, newer Pythons report nothing above. It is still on top of the stack.
    on_stack = reversed(gc.get_referents(coroutine))
    return next((each for each in on_stack if type(each).__name__ in ("coroutine", "async_generator_asend")), None)


def _frame(coroutine: Any) -> Any:
    return getattr(coroutine, "cr_frame", None) or getattr(coroutine, "ag_frame", None)


def _timers_in(coroutine: Any) -> Iterator[Timer]:
    # `wait`, and `wait_for` before Python 3.12, end when a timer resolves their local future `waiter`.
    if _is_asyncio(coroutine, "wait_for") or _is_asyncio(coroutine, "_wait"):
        names = coroutine.cr_frame.f_locals
        if names["timeout"] is not None and (waiter := names.get("waiter")):
            yield Timer(waiter.done() and not waiter.cancelled(), partial(_resolve, waiter))
    # An open `with` block keeps its manager, or that one's exit method, on the coroutine's stack.
    for manager in _managers_among(gc.get_referents(coroutine), set()):
        if issubclass(type(manager), asyncio.Timeout) and manager.when() is not None:
            yield Timer(manager.expired(), partial(_expire_timeout, manager))
        elif type(manager).__name__ == "CancelScope" and manager.deadline < inf:  # anyio's
            yield Timer(manager.cancel_called, partial(setattr, manager, "deadline", -inf))


def _managers_among(objects: Iterable[Any], seen: set[int]) -> Iterator[Any]:
    """Each of the objects once, and after one of contextlib's managers the objects that it holds open."""
    for each in objects:
        manager: Any = each.__self__ if type(each) is MethodType else each
        if id(manager) not in seen:
            seen.add(id(manager))
            yield manager
            if type(manager).__name__ in ("_GeneratorContextManager", "_AsyncGeneratorContextManager"):
                yield from _managers_among(gc.get_referents(manager.gen), seen)
            elif type(manager) in (ExitStack, AsyncExitStack):
                yield from _managers_among([exit for _, exit in manager._exit_callbacks], seen)


def _is_asyncio(coroutine: Any, name: str) -> bool:
    frame = _frame(coroutine)
    return bool(frame and frame.f_code.co_name == name and frame.f_globals["__name__"] == "asyncio.tasks")


def _expire_timeout(timeout: asyncio.Timeout) -> None:
    if not timeout.expired():
        timeout.reschedule(asyncio.get_running_loop().time())


def _resolve(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
