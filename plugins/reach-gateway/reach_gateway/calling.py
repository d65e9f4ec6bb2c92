"""An agent as a plain blocking function."""

import asyncio
import atexit
import logging
import os
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import CancelledError
from contextlib import asynccontextmanager
from contextvars import Context as Variables
from functools import partial
from typing import Any, TypeVar, overload

from pydantic import TypeAdapter

from reach_core import Context, Lane, Profile, Reach, current_context
from reach_gateway.coroutines import block
from reach_gateway.isolation import current_visit
from reach_gateway.loops import background_loop
from reach_gateway.parameters import as_payload

_T = TypeVar("_T")
_WARN_AFTER = 2


@overload
def proxy(
    agent: str, *, output: type[_T], priority: Lane | None = None, timeout: float | None = None
) -> Callable[..., _T]: ...
@overload
def proxy(
    agent: str, *, output: Any = None, priority: Lane | None = None, timeout: float | None = None
) -> Callable[..., Any]: ...
def proxy(
    agent: str, *, output: Any = None, priority: Lane | None = None, timeout: float | None = None
) -> Callable[..., Any]:
    """Return a function that calls the agent with the arguments of the function it wraps, and waits for the result.

    Inside a call it makes a child; elsewhere it submits a task, which a worker must serve. The result is plain JSON,
    or has the type `output`. The function raises `CallFailed`, `TimeoutError` or, outside a call, `NeedsReview`.
    """
    restore = TypeAdapter(output or Any).validate_python
    first: Profile | None = None

    async def send(arguments: tuple[Any, ...], keywords: dict[str, Any], through: Context | Reach) -> Any:
        nonlocal first
        first = first or await _first_stage(through, agent)
        payload = as_payload(agent, first.input_schema, arguments, keywords)
        if isinstance(through, Reach):
            async with _explaining_a_wait(through, first.name):
                return await through.run(agent, payload, priority=priority, timeout=timeout)
        child = through.call(agent, payload, priority=priority)
        return await child if timeout is None else (await through.gather(child, timeout=timeout, on_timeout="raise"))[0]

    def call(*arguments: Any, **keywords: Any) -> Any:
        context, visit, work = current_context(), current_visit.get(), partial(send, arguments, keywords)
        # A thread can outlive the call that started it, and a forked process has no worker to make a child.
        if context and not (visit and (visit.is_over or visit.process != os.getpid())):
            return restore(block(partial(_within, context, work)))
        return restore(block(partial(_Connection.shared().perform, work)))

    call.__name__ = call.__qualname__ = agent
    return call


def _within(context: Context, work: Callable[[Context], Coroutine[Any, Any, _T]]) -> _T:
    try:
        return context.block_on(work(context))
    except CancelledError:
        raise asyncio.CancelledError from None  # which a loop that retries on `Exception` does not catch


async def _first_stage(through: Context | Reach, agent: str) -> Profile:
    profile, seen = await through.describe(agent), {agent}
    while profile.stages and profile.stages[0] not in seen:
        seen.add(profile.stages[0])
        profile = await through.describe(profile.stages[0])
    return profile


@asynccontextmanager
async def _explaining_a_wait(reach: Reach, agent: str) -> AsyncIterator[None]:
    async def explain() -> None:
        await asyncio.sleep(_WARN_AFTER)
        if not any(agent in worker.agents for worker in await reach.overview.workers()):
            logging.getLogger("reach").warning("%s waits for a worker: start one with `reach worker`", agent)

    explaining = asyncio.create_task(explain())
    try:
        yield
    finally:
        if not explaining.cancel():
            explaining.exception()  # the run has reported an outage itself


class _Connection:
    """The one `Reach` that a process's proxies share, on a loop of its own so that any thread can wait for it."""

    _lock = threading.Lock()
    _by_process: dict[int, "_Connection"] = {}  # noqa: RUF012  (a forked child has the entry, but not the thread)

    @classmethod
    def shared(cls) -> "_Connection":
        with cls._lock:
            if os.getpid() not in cls._by_process:
                cls._by_process[os.getpid()] = cls()
            return cls._by_process[os.getpid()]

    def __init__(self) -> None:
        self._loop = background_loop("reach-proxy")
        self._process = os.getpid()
        self._opening = asyncio.Lock()
        self._reach: Reach | None = None
        atexit.register(self._close)

    def perform(self, work: Callable[[Reach], Coroutine[Any, Any, _T]]) -> _T:
        async def when_open() -> _T:
            async with self._opening:
                self._reach = self._reach or await Reach().__aenter__()
            return await work(self._reach)

        future = Variables().run(asyncio.run_coroutine_threadsafe, when_open(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C: stop waiting, and leave the task to run

    def _close(self) -> None:
        if self._reach and self._process == os.getpid():
            self.perform(lambda reach: reach.__aexit__())
