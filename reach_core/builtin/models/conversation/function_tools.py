"""A function as a tool: its parameters as a schema, and a model's arguments as a call."""

import inspect
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from enum import Enum
from functools import lru_cache, partial
from types import GenericAlias
from typing import Annotated, Any, Optional, get_args, get_origin

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, create_model
from pydantic.fields import FieldInfo

from reach_core import Context, UsageError
from reach_core.builtin.models.output.faithful import Document, FaithfulValidator
from reach_core.builtin.models.output.structured import WithoutFieldTitles
from reach_core.extend import annotation_of

Function = Callable[..., Any]
UNTYPED = inspect.Parameter.empty
_SHOWN_DEFAULTS = str | int | float | Enum | FieldInfo | None
_YIELDING = (Iterable, Iterator, Generator, AsyncIterable, AsyncIterator, AsyncGenerator)


def name_of(function: Function) -> str:
    inner = _flattened(function).func
    name: str = getattr(function, "__name__", "") or getattr(inner, "__name__", type(inner).__name__)
    if inspect.isclass(inner):
        raise UsageError(f"the class {name} cannot be a tool: write a function that takes one, or pass a method")
    if name == "<lambda>":
        raise UsageError("a lambda cannot be a tool, since it has no name or types: use def, or functools.partial")
    return name


def description_of(function: Function) -> str:
    return inspect.getdoc(_flattened(function).func) or ""


class Signature:
    """The parameters that a model fills: all but the context, and those that `functools.partial` has bound."""

    def __init__(self, function: Function, bound_positions: int, bound_names: frozenset[str]) -> None:
        self._signature = _unbound_parameters(function, bound_positions, bound_names)
        self._contexts: list[str] = []
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        for name, parameter in self._signature.parameters.items():
            if name in bound_names or parameter.kind is parameter.VAR_KEYWORD:
                continue
            annotation = Context if name == "ctx" else annotation_of(function, name)
            if Context in (annotation, *get_args(annotation)):
                self._contexts.append(name)
                continue
            # A parameter may have a name that pydantic does not allow for a field, so it is an alias.
            field = f"field_{len(fields)}"
            fields[field] = _as_field(name, annotation, parameter.default)
            self._names[field] = name
        with _needing_json(function, "a parameter", "Bind what the model cannot give with functools.partial"):
            arguments = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
            self.schema = arguments.model_json_schema(schema_generator=WithoutFieldTitles)
        with _needing_json(function, "a result", "Return text, a dict, a dataclass or a pydantic model"):
            self._result: TypeAdapter[Any] = TypeAdapter(_result_type(function))
        self._validator = FaithfulValidator(TypeAdapter(arguments))
        del self.schema["title"]

    def bind(self, function: Function, ctx: Context, arguments: Document) -> Callable[[], Any]:
        """Raises pydantic's `ValidationError` if the arguments do not fit."""
        given = self._validator.validate(arguments.data, arguments)
        bound = self._signature.bind_partial()
        bound.arguments.update({name: getattr(given, field) for field, name in self._names.items()})
        bound.arguments.update(dict.fromkeys(self._contexts, ctx))
        return lambda: _gathered(function(*bound.args, **bound.kwargs))

    def as_json(self, result: Any) -> Any:
        """The model is shown only the fields that the return annotation has."""
        return self._result.dump_python(result, mode="json", warnings=False)


@contextmanager
def _needing_json(function: Function, part: str, advice: str) -> Iterator[None]:
    try:
        yield
    except PydanticUserError as error:
        problem = error.message.partition(". ")[0]
        raise UsageError(f"the tool {name_of(function)} has {part} without a JSON form. {advice}: {problem}") from None


def _result_type(function: Function) -> Any:
    returned = annotation_of(function, "return")
    if (get_origin(returned) or returned) in _YIELDING:
        return GenericAlias(list, get_args(returned)[:1] or Any)
    return Any if returned is UNTYPED else returned


def _gathered(result: Any) -> Any:
    """What a generator yields is the tool's result, as a list."""

    async def all_of(items: AsyncIterator[Any]) -> list[Any]:
        return [item async for item in items]

    if isinstance(result, AsyncIterator):
        return all_of(result)
    return list(result) if isinstance(result, Iterator) else result


def _unbound_parameters(function: Function, bound_positions: int, bound_names: frozenset[str]) -> inspect.Signature:
    try:
        signature = inspect.signature(partial(function, *[None] * bound_positions, **dict.fromkeys(bound_names)))
    except ValueError as error:
        raise UsageError(f"the parameters of the tool {name_of(function)} cannot be read: {error}") from None
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            raise UsageError(
                f"a model gives arguments by name, so it cannot fill *{name} of the tool {name_of(function)}. "
                "Take a list instead; if this is a decorator's wrapper, give it functools.wraps"
            )
    return signature


def _as_field(name: str, annotation: Any, default: Any) -> tuple[Any, Any]:
    """A parameter's type and default, as `create_model` takes them."""
    words = [note for note in getattr(annotation, "__metadata__", ()) if isinstance(note, str)]
    if words:  # as in `Annotated[str, "The city"]`. It goes first, so that a `Field`'s own description replaces it
        annotation = Annotated[annotation.__origin__, Field(description=" ".join(words)), *annotation.__metadata__]
    if annotation is UNTYPED:
        annotation = Any
    elif default is None:  # `limit: int = None` is common, and a model that is shown that default may send it
        annotation = Optional[annotation]  # noqa: UP045
    annotated = Annotated[annotation, Field(alias=name)]
    if default is inspect.Parameter.empty:
        return annotated, ...
    if isinstance(default, _SHOWN_DEFAULTS):
        return annotated, default
    # Such as `orders=ORDERS`. Pydantic would put its contents in the schema, and give the function a copy.
    return annotated, Field(default_factory=lambda: default)


_remembered_signature = lru_cache(maxsize=1024)(Signature)


def signature_of(function: Function) -> Signature:
    """Making one is slow, so it is remembered for the functions that a module defines once."""
    bound = _flattened(function)
    inner, positions = bound.func, len(bound.args)
    if inspect.ismethod(inner):
        inner, positions = inner.__func__, positions + 1
    return (_remembered_signature if _is_defined_once(inner) else Signature)(
        inner, positions, frozenset(bound.keywords)
    )


def values_held_by(function: Function) -> dict[str, object]:
    """What has a bearing on its result beside the model's arguments: those that are bound, its closure, its object."""
    bound = _flattened(function)
    held = {f"bound {name}": value for name, value in (*enumerate(bound.args, 1), *bound.keywords.items())}
    return held if _is_defined_once(bound.func) else held | {"tool": bound.func}


def _is_defined_once(function: Function) -> bool:
    return inspect.isfunction(function) and "<" not in function.__qualname__


def _flattened(function: Function) -> partial[Any]:
    bound = partial(function)
    while isinstance(inner := bound.func, partial):  # Python does not flatten one that has attributes of its own
        bound = partial(inner.func, *inner.args, *bound.args, **inner.keywords | bound.keywords)
    return bound
