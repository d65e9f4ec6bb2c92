"""Resources: things such as a database pool, which the calls of one worker share."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from contextvars import Context
from typing import Any, Generic, TypeVar, overload

from reach_core.errors import UsageError
from reach_core.logs import get_logger

_T = TypeVar("_T")
_CLOSE_WITHIN = 10


class Resource(Generic[_T]):
    """What `@resource` makes. An agent gets its value with `await ctx.use(...)`."""

    def __init__(self, name: str, open: Callable[[], AbstractAsyncContextManager[_T]]) -> None:
        self.name = name
        self.open = open

    def __repr__(self) -> str:
        return f"<resource {self.name}>"


@overload
def resource(function: Callable[[], AsyncIterator[_T]], /) -> Resource[_T]: ...
@overload
def resource(function: Callable[[], Iterator[_T]], /) -> Resource[_T]: ...
def resource(function: Callable[[], Any], /) -> Resource[Any]:
    """Make a resource of a function that opens something, yields it, and closes it. A plain `def` runs in a thread."""
    name = getattr(function, "__qualname__", repr(function))
    if inspect.isasyncgenfunction(function):
        return Resource(name, asynccontextmanager(function))
    if inspect.isgeneratorfunction(function):
        return Resource(name, lambda: _in_a_thread(function))
    raise UsageError(f"resource {name} must `yield` what it opens, and can close that after the `yield`")


@asynccontextmanager
async def _in_a_thread(function: Callable[[], Iterator[_T]]) -> AsyncIterator[_T]:
    """The same thread opens and closes, which some libraries require."""
    manager, loop = contextmanager(function)(), asyncio.get_running_loop()
    thread = ThreadPoolExecutor(1)
    try:
        yield await loop.run_in_executor(thread, manager.__enter__)
        await loop.run_in_executor(thread, manager.__exit__, None, None, None)
    finally:
        thread.shutdown(wait=False)


class OpenResources:
    """A worker's resources. Each has a task that opens and closes it, and that belongs to no call."""

    def __init__(self) -> None:
        self.replaced: dict[Resource[Any], Any] = {}
        """Values that a test has put in the place of resources."""
        self._values: dict[Resource[Any], asyncio.Future[Any]] = {}
        self._holders: list[tuple[asyncio.Task[None], asyncio.Event]] = []

    async def get(self, wanted: Resource[_T]) -> _T:
        """All who ask while it opens share the outcome. After a failure, the next one to ask tries again."""
        if not isinstance(wanted, Resource):
            raise UsageError(f"{wanted!r} is not a resource: decorate it with @resource")
        value: _T
        if wanted in self.replaced:
            value = self.replaced[wanted]
            return value
        if wanted not in self._values:
            self._values[wanted], closing = asyncio.get_running_loop().create_future(), asyncio.Event()
            self._holders = [each for each in self._holders if not each[0].done()]
            self._holders.append((asyncio.Task(self._hold(wanted, closing), context=Context()), closing))
        value = await asyncio.shield(self._values[wanted])
        return value

    async def close(self) -> None:
        """The last to be opened is the first to be closed. One that takes too long is cancelled."""
        while self._holders:
            task, closing = self._holders.pop()
            closing.set()
            if (await asyncio.wait([task], timeout=_CLOSE_WITHIN))[1]:
                task.cancel()

    async def _hold(self, wanted: Resource[Any], closing: asyncio.Event) -> None:
        opened = self._values[wanted]
        try:
            async with wanted.open() as value:
                opened.set_result(value)
                await closing.wait()
        except (Exception, SystemExit) as error:
            if opened.done():
                get_logger().exception("a resource failed, or failed to close", resource=wanted.name)
            else:
                error.add_note(f"while opening the resource {wanted.name}")
                opened.set_exception(error)
                opened.exception()  # its callers may all have gone, and asyncio would warn
        finally:
            opened.cancel()
            del self._values[wanted]
