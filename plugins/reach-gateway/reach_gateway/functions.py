"""An old function as an agent."""

import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import GetCoreSchemaHandler, GetPydanticSchema
from pydantic_core import CoreSchema

from reach_core import CallFailed, Failure
from reach_gateway.coroutines import shared_loop
from reach_gateway.errors import OldCodeError
from reach_gateway.folders import Folder
from reach_gateway.import_hooks import inside
from reach_gateway.isolation import running
from reach_gateway.loading import Reference
from reach_gateway.loops import run_on
from reach_gateway.main_loop import event_loop_on_demand
from reach_gateway.parameters import Parameters
from reach_gateway.state import State, state_of
from reach_gateway.turns import AgentWithState
from reach_gateway.values import NotPlain, as_plain


class FunctionAgent(AgentWithState):
    """Whatever depends on the wrapped code is worked out on first use, so that naming the agent imports nothing."""

    def __init__(self, target: Callable[..., Any] | Reference, name: str | None, options: dict[str, Any]) -> None:
        self._target = target
        own_name = target.name if isinstance(target, Reference) else getattr(target, "__name__", None)
        payload = Annotated[Any, GetPydanticSchema(self._payload_schema)]
        super().__init__(self._call, _find_state(target), name=name or own_name, input=payload, output=Any, **options)
        if not options.get("description"):
            del self.description  # so that the property below supplies it

    @cached_property
    def description(self) -> str:  # type: ignore[override]
        return inspect.getdoc(self._function) or ""

    @cached_property
    def source(self) -> str:
        try:
            return inspect.getsource(self._function)
        except (OSError, TypeError):  # built in, or an object that can be called
            return getattr(self._function, "__qualname__", type(self._function).__qualname__)

    @property
    def implementation(self) -> Callable[..., Any]:
        return self._function

    @cached_property
    def _function(self) -> Callable[..., Any]:
        return self._target.load() if isinstance(self._target, Reference) else self._target

    @cached_property
    def _parameters(self) -> Parameters:
        function = self._function
        with inside(self._folder):  # annotations are looked up in modules by name
            return Parameters(function)

    @property
    def _folder(self) -> Folder | None:
        return self._target.folder if isinstance(self._target, Reference) else None

    @property
    def _script(self) -> str:
        if isinstance(self._target, Reference):
            return self._target.script
        return getattr(self._target, "__module__", None) or self.name

    def _payload_schema(self, _: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        payload_type = self._parameters.type
        with inside(self._folder):
            return handler.generate_schema(payload_type)

    def _call(self, payload: Any) -> Any:
        """A plain `def` even when the wrapped function is async.

        The engine may unload an async agent that waits for a child, and later run it again from the top. Wrapped code
        was not written to be run twice, and a plain `def` is never unloaded.
        """
        self.explain_turns()
        arguments, keywords = self._parameters.bind(payload)
        with _failures_explained(), running(self.name, self._script, self._folder), event_loop_on_demand():
            result = self._function(*arguments, **keywords)
            if inspect.isawaitable(result) or inspect.isasyncgen(result):
                return run_on(shared_loop(), self._finish(result))
            return _as_result(result)
        return None  # it called `sys.exit(0)`

    async def _finish(self, work: Awaitable[Any] | AsyncGenerator[Any, Any]) -> Any:
        with _failures_explained(), running(self.name, self._script, self._folder):
            if isinstance(work, AsyncGenerator):
                return _as_result([item async for item in work])
            return _as_result(await work)
        return None  # it called `sys.exit(0)`


def _find_state(target: Callable[..., Any] | Reference) -> State:
    if isinstance(target, Reference):
        return target.find_state()
    function = inspect.unwrap(target)
    if not inspect.isfunction(function):
        return State()
    file = Path(function.__code__.co_filename).resolve()
    return state_of(function.__qualname__, file, file.parent)


@contextmanager
def _failures_explained() -> Iterator[None]:
    """Swallow a clean exit, and turn other exceptions into `OldCodeError`.

    The engine takes some exceptions, such as `TypeError`, for a bug in the agent. In wrapped code they may come after
    half of the work is done, so they must take the same way to review as any other.
    """
    try:
        yield
    except SystemExit as exit:
        if exit.code:
            raise OldCodeError(f"the function called sys.exit({exit.code!r})") from exit
    except (CallFailed, Failure, OldCodeError):
        raise
    except (Exception, KeyboardInterrupt) as error:
        raise OldCodeError(f"{type(error).__name__}: {error}") from error


def _as_result(value: object) -> Any:
    """Call this inside `running`: if the value is a generator, reading it runs wrapped code."""
    try:
        return as_plain(value)
    except NotPlain as error:
        raise OldCodeError(f"the function ran, but its result {error}") from None
