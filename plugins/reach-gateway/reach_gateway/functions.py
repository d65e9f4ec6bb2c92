"""An old function as an agent."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Annotated, Any

from pydantic import GetPydanticSchema
from pydantic_core import to_jsonable_python

from reach_core import Agent, CallFailed, Failure
from reach_gateway.coroutines import shared_loop
from reach_gateway.isolation import OldCodeError, running
from reach_gateway.loading import Reference
from reach_gateway.loops import run_on
from reach_gateway.parameters import Parameters


class FunctionAgent(Agent[Any, Any]):
    """Whatever depends on the old code is worked out on first use, so that naming the agent imports nothing."""

    def __init__(self, target: Callable[..., Any] | Reference, name: str | None, options: dict[str, Any]) -> None:
        self._target = target
        own_name = target.name if isinstance(target, Reference) else getattr(target, "__name__", None)
        payload = Annotated[Any, GetPydanticSchema(lambda _, handler: handler.generate_schema(self._parameters.type))]
        super().__init__(self._call, name=name or own_name, input=payload, output=Any, **options)
        if not options.get("description"):
            del self.description

    @cached_property
    def description(self) -> str:  # type: ignore[override]
        return inspect.getdoc(self._old) or ""

    @cached_property
    def source(self) -> str:
        try:
            return inspect.getsource(self._old)
        except (OSError, TypeError):  # built in, or an object that can be called
            return getattr(self._old, "__qualname__", type(self._old).__qualname__)

    @cached_property
    def _old(self) -> Callable[..., Any]:
        return self._target.load() if isinstance(self._target, Reference) else self._target

    @cached_property
    def _parameters(self) -> Parameters:
        return Parameters(self._old)

    # A plain function, even for an async one: the engine never unloads a thread, so waiting cannot run old code again.
    def _call(self, payload: Any) -> Any:
        arguments, keywords = self._parameters.bind(payload)
        with running(self.name), _explained():
            result = self._old(*arguments, **keywords)
            is_async = inspect.isawaitable(result) or inspect.isasyncgen(result)
            return run_on(shared_loop(), self._finish(result)) if is_async else _plain(result)
        return None

    async def _finish(self, work: Awaitable[Any]) -> Any:
        with running(self.name), _explained():
            return _plain([item async for item in work] if inspect.isasyncgen(work) else await work)
        return None


@contextmanager
def _explained() -> Iterator[None]:
    """A clean exit ends the call without a result. A `TypeError` is no evident bug here: work may be half done."""
    try:
        yield
    except SystemExit as exit:
        if exit.code:
            raise OldCodeError(f"the function called sys.exit({exit.code!r})") from exit
    except (CallFailed, Failure, OldCodeError):
        raise
    except (Exception, KeyboardInterrupt) as error:
        raise OldCodeError(f"{type(error).__name__}: {error}") from error


def _plain(result: object) -> Any:
    """Done beside the old code, since running a generator is running old code."""
    return to_jsonable_python(result, bytes_mode="base64", fallback=_as_list)


def _as_list(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers
        return value.tolist()
    raise OldCodeError(f"the function ran, but its result holds a {type(value).__name__}, which has no JSON form")
