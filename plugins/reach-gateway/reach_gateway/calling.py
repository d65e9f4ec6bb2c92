"""An agent as a plain blocking function."""

import asyncio
import atexit
import logging
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError
from contextvars import Context as Variables
from functools import partial
from typing import Any, TypeVar, overload

from pydantic import TypeAdapter

from reach_core import Context, Lane, Reach, current_context
from reach_gateway.isolation import current_visit
from reach_gateway.loops import block, start_loop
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
    schema: dict[str, Any] | None = None

    async def send(arguments: tuple[Any, ...], keywords: dict[str, Any], through: Context | Reach) -> Any:
        nonlocal schema
        if schema is None:
            schema = await _input_schema(through, agent)
        payload = as_payload(agent, schema, arguments, keywords)
        if isinstance(through, Reach):
            return await _run_task(through, agent, payload, priority, timeout)
        child = through.call(agent, payload, priority=priority)
        return await child if timeout is None else (await through.gather(child, timeout=timeout, on_timeout="raise"))[0]

    def call(*arguments: Any, **keywords: Any) -> Any:
        context, visit, work = current_context(), current_visit.get(), partial(send, arguments, keywords)
        if context and not (visit and visit.is_over):  # a thread can outlive the call that started it
            return restore(block(partial(_within, context, work)))
        return restore(block(partial(_Connection.shared().perform, work)))

    call.__name__ = call.__qualname__ = agent
    return call


def _within(context: Context, work: Callable[[Context], Coroutine[Any, Any, _T]]) -> _T:
    try:
        return context.block_on(work(context))
    except CancelledError:
        raise asyncio.CancelledError from None  # which a loop that retries on `Exception` does not catch


async def _input_schema(through: Context | Reach, agent: str) -> dict[str, Any]:
    profile, seen = await through.describe(agent), {agent}
    while profile.stages and profile.stages[0] not in seen:
        seen.add(profile.stages[0])
        profile = await through.describe(profile.stages[0])
    return profile.input_schema


async def _run_task(reach: Reach, agent: str, payload: Any, priority: Lane | None, timeout: float | None) -> Any:
    async def explain_the_wait() -> None:
        await asyncio.sleep(_WARN_AFTER)
        if not await reach.overview.workers():
            logging.getLogger("reach").warning("%s waits for a worker: start one with `reach worker`", agent)

    explaining = asyncio.create_task(explain_the_wait())
    try:
        return await reach.run(agent, payload, priority=priority, timeout=timeout)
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
        self._loop = start_loop("reach-proxy")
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
