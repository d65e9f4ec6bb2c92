"""An agent as a plain blocking function."""

import asyncio
import atexit
import contextvars
import logging
import os
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, ClassVar, TypeVar, overload

from pydantic import TypeAdapter

from reach_core import Context, Lane, Profile, Reach, current_context
from reach_gateway.coroutines import block
from reach_gateway.loops import background_loop
from reach_gateway.parameters import as_payload
from reach_gateway.scope import current_scope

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
    as_output = TypeAdapter(output or Any).validate_python
    first_stage: Profile | None = None

    async def send(arguments: tuple[Any, ...], keywords: dict[str, Any], through: Context | Reach) -> Any:
        nonlocal first_stage
        first_stage = first_stage or await _first_stage(through, agent)
        payload = as_payload(agent, first_stage.input_schema, arguments, keywords)
        if isinstance(through, Reach):
            async with _warning_if_unserved(through, first_stage.name):
                return await through.run(agent, payload, priority=priority, timeout=timeout)
        child = through.call(agent, payload, priority=priority)
        if timeout is None:
            return await child
        [result] = await through.gather(child, timeout=timeout, on_timeout="raise")
        return result

    def call(*arguments: Any, **keywords: Any) -> Any:
        work = partial(send, arguments, keywords)
        if context := _parent_context():
            return as_output(block(partial(_within, context, work)))
        return as_output(block(partial(_Connection.shared().perform, work)))

    call.__name__ = call.__qualname__ = agent
    return call


def _parent_context() -> Context | None:
    """The context of the call whose child a proxy should make, if there is one."""
    scope = current_scope.get()
    # A thread can outlive the call that started it, and a forked process has no worker to make a child.
    if scope and (scope.has_ended or scope.is_in_forked_child):
        return None
    return current_context()


def _within(context: Context, work: Callable[[Context], Coroutine[Any, Any, _T]]) -> _T:
    return context.block_on(work(context))


async def _first_stage(through: Context | Reach, agent: str) -> Profile:
    profile, seen = await through.describe(agent), {agent}
    while profile.stages and profile.stages[0] not in seen:
        seen.add(profile.stages[0])
        profile = await through.describe(profile.stages[0])
    return profile


@asynccontextmanager
async def _warning_if_unserved(reach: Reach, agent: str) -> AsyncIterator[None]:
    async def warn() -> None:
        await asyncio.sleep(_WARN_AFTER)
        if not any(agent in worker.agents for worker in await reach.overview.workers()):
            logging.getLogger("reach").warning("%s waits for a worker: start one with `reach worker`", agent)

    warning = asyncio.create_task(warn())
    try:
        yield
    finally:
        if not warning.cancel():
            warning.exception()  # silences a store error here, since the run itself reports it


class _Connection:
    """The one `Reach` that a process's proxies share, on a loop of its own so that any thread can wait for it."""

    _by_process: ClassVar[dict[int, "_Connection"]] = {}
    """A forked child inherits its parent's entry, but not the thread that serves it."""

    @classmethod
    def shared(cls) -> "_Connection":
        # No lock, which a fork could copy while it is held. If two threads race, the spare one is never opened.
        return cls._by_process.get(os.getpid()) or cls._by_process.setdefault(os.getpid(), cls())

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

        # In an empty context, so that the connection does not count as part of the wrapped code that first used it.
        future = contextvars.Context().run(asyncio.run_coroutine_threadsafe, when_open(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C: stop waiting, and leave the task to run

    def _close(self) -> None:
        if self._reach and self._process == os.getpid():
            self.perform(lambda reach: reach.__aexit__())
