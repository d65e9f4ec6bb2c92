"""An agent is a typed function with a name and options."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from types import UnionType
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    Optional,
    Protocol,
    TypedDict,
    TypeVar,
    Union,
    Unpack,
    get_args,
    get_origin,
    get_type_hints,
    overload,
)

from reach_core.config import AgentOptions, Lane, check
from reach_core.errors import UsageError
from reach_core.protocol.codec import ANY, UNTYPED, Codec

In = TypeVar("In")
Out = TypeVar("Out")
_Result = TypeVar("_Result", covariant=True)
_NAME = re.compile(r"\w[\w.-]{0,99}")


@dataclass(frozen=True)
class Handoff(Generic[_Result]):
    """What `ctx.handoff` gives. Annotate it as `Handoff[T]` for the caller to get the final result as a `T`."""

    agent: Agent[Any, Any] | str
    payload: Any
    priority: Lane | None = None


class Agent(Generic[In, Out]):
    """What `@agent` and `pipeline` make. The plain function stays at `function`.

    A plugin that wraps other code passes that code's `input` and `output` types, and its `source` for the version.
    `reader` turns the file of `reach run --file` into a payload, raising `ValueError` if it cannot.
    `input_schema` and `output_schema` are published in place of the schemas of the types, which still do the checking.
    `discover` makes it a *group*: it finds the inner agents, `NAME.X`, when one of them is first needed.
    """

    def __init__(
        self,
        function: Callable[..., Any] | None,
        *,
        name: str | None = None,
        description: str | None = None,
        input: Any = UNTYPED,
        output: Any = UNTYPED,
        input_schema: dict[str, Any] | None = None,
        output_schema: dict[str, Any] | None = None,
        source: str | None = None,
        reader: Callable[[Path], In] | None = None,
        stages: tuple[Agent[Any, Any] | str, ...] = (),
        discover: Callable[[], Coroutine[Any, Any, Sequence[Agent[Any, Any]]]] | None = None,
        **options: Any,
    ) -> None:
        self.name: str = name or getattr(function, "__name__", "")
        if not _NAME.fullmatch(self.name):
            raise UsageError(f"{self.name!r} cannot name an agent: pass name=, with letters, digits, '_', '.' or '-'")
        self.function = function
        self.description = description or (function and inspect.getdoc(function)) or ""
        self.reader = reader
        self.stages = stages
        self.discover = discover
        self.shared_slot: str | None = None
        """Agents that name the same one run one call at a time between them. A service may set it as it is entered."""
        self.options = check(AgentOptions, options, f"@agent {self.name}")
        self._input_type, self._output_type, self._source = input, output, source
        self._input_schema, self._output_schema = input_schema, output_schema

        parameters = list(inspect.signature(function).parameters.values()) if function else []
        self.takes_context = bool(parameters) and _is_context(parameters[0])
        rest = parameters[1:] if self.takes_context else parameters
        if any(extra.default is extra.empty for extra in rest[1:]):
            raise UsageError(f"agent {self.name} can take a context and one payload: gather the rest in a model")
        self.parameter = rest[0] if rest else None
        self.is_async = inspect.iscoroutinefunction(function)

    def __repr__(self) -> str:
        return f"<agent {self.name}>"

    if not TYPE_CHECKING:  # so that mypy reports the mistake too

        def __call__(self, *args: Any, **kwargs: Any) -> None:
            raise TypeError(f"{self.name} is an agent: pass it to reach.run or ctx.call, or use {self.name}.function")

    @cached_property
    def source(self) -> str:
        """The code that the agent's version is a fingerprint of."""
        if self._source is not None or self.function is None:
            return self._source or ""
        try:
            return inspect.getsource(self.function)
        except (OSError, TypeError):  # typed at a prompt
            code = getattr(self.function, "__code__", None)
            return f"{code.co_code.hex()} {[c for c in code.co_consts if not inspect.iscode(c)]}" if code else ""

    @property
    def implementation(self) -> Callable[..., Any] | None:
        """The function that `source` shows. The version also covers the module-level text that this reads."""
        return self.function if self._source is None else None

    @property
    def is_wrapped(self) -> bool:
        """Whether `function` only starts other code, such as a script or an MCP tool."""
        return self.implementation is not self.function

    @cached_property
    def input(self) -> Codec:
        if self.stages:
            return ANY if isinstance(self.stages[0], str) else self.stages[0].input
        declared = self._declared(self._input_type, self.parameter.name if self.parameter else "")
        if declared is UNTYPED:
            return ANY
        optional = self.parameter and self.parameter.default is not self.parameter.empty  # `None` asks for the default
        return Codec(Optional[declared] if optional else declared, self._input_schema, role="input")  # noqa: UP045

    @cached_property
    def output(self) -> Codec:
        """The type of the results that the agent returns itself."""
        own = [member for member in self._returns if Handoff not in (member, get_origin(member))]
        return Codec(Union[tuple(own)] if len(own) > 1 else own[0], self._output_schema) if own else ANY  # noqa: UP007

    def result_from(self, answerer: str) -> Codec:
        """The type of the result a caller gets, when the last agent to hold the work was `answerer`."""
        if self.stages:
            return ANY if isinstance(self.stages[-1], str) else self.stages[-1].result_from(answerer)
        return self.output if answerer == self.name else self._handed

    @cached_property
    def _handed(self) -> Codec:
        """The `T` of a return annotation `Handoff[T]`."""
        return next((Codec(get_args(member)[0]) for member in self._returns if get_origin(member) is Handoff), ANY)

    @cached_property
    def _returns(self) -> tuple[Any, ...]:
        declared = self._declared(self._output_type, "return")
        return get_args(declared) if get_origin(declared) in (Union, UnionType) else (declared,)

    def _declared(self, given: Any, name: str) -> Any:
        """The type that was passed as `input=` or `output=`, or else the function's annotation."""
        return annotation_of(self.function, name) if given is UNTYPED else given


def annotation_of(function: Any, name: str) -> Any:
    """Resolve one annotation, so that another that only a type checker can see does no harm."""
    function = inspect.unwrap(function.func if isinstance(function, partial) else function)
    if not inspect.isroutine(function) and not inspect.isclass(function) and callable(function):
        function = inspect.unwrap(type(function).__call__)
    if name not in getattr(function, "__annotations__", {}):
        return UNTYPED
    only = type("Only", (), {"__annotations__": {name: function.__annotations__[name]}})
    try:
        return get_type_hints(only, {}, getattr(function, "__globals__", {}), include_extras=True)[name]
    except NameError as error:
        raise UsageError(f"the annotations of {function.__name__} need types at module level: {error}") from error


def _is_context(parameter: inspect.Parameter) -> bool:
    annotation = getattr(parameter.annotation, "__name__", parameter.annotation)
    return parameter.name == "ctx" or str(annotation).rpartition(".")[2] == "Context"


_Async = Coroutine[Any, Any, Out | Handoff[Out]]


class _LikeContext(Protocol):
    """Stands for `Context`, which this layer cannot import."""

    @property
    def idempotency_key(self) -> str: ...
    def block_on(self, work: Any) -> Any: ...


_Context = TypeVar("_Context", bound=_LikeContext)


class Options(TypedDict, total=False):
    """What `@agent(...)` takes, for type checkers: the arguments of `Agent`, and the fields of `AgentOptions`."""

    name: str | None
    description: str | None
    input: Any
    output: Any
    source: str | None
    reader: Callable[[Path], Any] | None
    discover: Callable[[], Awaitable[Sequence[Agent[Any, Any]]]] | None
    input_schema: dict[str, Any] | None
    output_schema: dict[str, Any] | None
    priority: Lane | None
    tags: Sequence[str]
    version: str | None
    concurrency: int
    timeout: float
    retries: int
    backoff: float
    on_exhausted: Literal["review", "fail"]
    repeatable: bool
    approval: bool
    ttl_seconds: float | None
    on_expiry: Literal["review", "drop"]
    stalled_after: float
    model: str
    temperature: float
    model_timeout: float
    max_output_tokens: int
    max_turns: int
    max_tool_result: int
    max_history: int
    max_tokens_per_task: int | None
    max_cost_per_task: float | None


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[[_Context, In], Coroutine[Any, Any, Handoff[Out]]], /) -> Agent[In, Out]: ...
    @overload
    def __call__(self, function: Callable[[_Context, In], _Async[Out]], /) -> Agent[In, Out]: ...
    @overload
    def __call__(self, function: Callable[[_Context, In], Out | Handoff[Out]], /) -> Agent[In, Out]: ...
    @overload
    def __call__(self, function: Callable[[_Context], _Async[Out]], /) -> Agent[Any, Out]: ...
    @overload
    def __call__(self, function: Callable[[In], _Async[Out]], /) -> Agent[In, Out]: ...
    @overload
    def __call__(self, function: Callable[[In], Out], /) -> Agent[In, Out]: ...
    @overload
    def __call__(self, function: Callable[[], _Async[Out]], /) -> Agent[None, Out]: ...
    @overload
    def __call__(self, function: Callable[[], Out], /) -> Agent[None, Out]: ...
    @overload
    def __call__(self, /, **options: Unpack[Options]) -> _Decorator: ...


def _agent(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make an agent of a function, as `@agent` or `@agent(**options)`.

    The function takes an optional `Context` and then its payload. A plain `def` runs in a thread.
    """
    if function is None:
        return lambda function: Agent(function, **options)
    if not callable(function):
        raise UsageError(f"@agent takes its options by name, as in @agent(name={function!r})")
    return Agent(function, **options)


agent: _Decorator = _agent


def pipeline(name: str, *stages: Agent[Any, Any] | str, **options: Any) -> Agent[Any, Any]:
    """Chain agents, so that each result is the next one's payload. A hop costs one commit, and nothing waits."""
    if not stages:
        raise UsageError(f"pipeline {name} needs at least one agent")
    description = " → ".join(stage if isinstance(stage, str) else stage.name for stage in stages)
    return Agent(None, name=name, stages=stages, **{"description": description, **options})
