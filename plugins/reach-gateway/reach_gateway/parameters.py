"""Between a payload and a function's arguments, in both directions.

A payload's schema names the parameters, which is how a proxy in another process keeps the old call signature.
"""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import partial
from inspect import Parameter
from types import SimpleNamespace
from typing import Annotated, Any, NotRequired, get_type_hints

from pydantic import BaseModel, BeforeValidator, Field, PydanticUserError, TypeAdapter
from typing_extensions import TypedDict

_SOLE = "x-parameter"
"""The name of the parameter that gets the whole payload."""
_POSITIONAL = "x-positional"
"""The names that arguments take by position. One that begins with `*` takes all the rest."""
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Parameters:
    """`type` is what a payload must be for the function, and `bind` turns a checked one into arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            found = list(inspect.signature(function).parameters.values())
        except ValueError:  # some functions written in C
            found = [Parameter("value", Parameter.POSITIONAL_ONLY)]
        self._all = [parameter.replace(annotation=_checkable(parameter, function)) for parameter in found]
        self._sole = self._all[0] if len(found) == 1 and found[0].kind not in _VARIADIC else None
        self.type: Any = Any
        if sole := self._sole:
            accepted = sole.annotation if sole.default is sole.empty else sole.annotation | None
            self.type = Annotated[accepted, Field(json_schema_extra={_SOLE: sole.name})]
        elif found:
            self.type = self._object_type()

    def bind(self, payload: Any) -> tuple[list[Any], dict[str, Any]]:
        if not self._all or (self._sole and payload is None and self._sole.default is not Parameter.empty):
            return [], {}
        keywords = {self._sole.name: payload} if self._sole else dict(payload)
        # Values go by position until the first that is left out. If `*args` has any, defaults fill such gaps.
        has_rest = any(p.kind is p.VAR_POSITIONAL and p.name in keywords for p in self._all)
        arguments = []
        for parameter in self._all:
            if parameter.kind is parameter.VAR_POSITIONAL:
                arguments += keywords.pop(parameter.name, ())
            elif parameter.kind is parameter.POSITIONAL_ONLY or (
                parameter.kind is parameter.POSITIONAL_OR_KEYWORD and (has_rest or parameter.name in keywords)
            ):
                arguments.append(keywords.pop(parameter.name, parameter.default))
            else:
                break
        return arguments, keywords

    def _object_type(self) -> Any:
        fields: dict[str, Any] = {}
        positional: list[str] = []
        other_keys: dict[str, Any] = {"closed": True}
        for parameter in self._all:
            name, annotation = parameter.name, parameter.annotation
            if parameter.kind is parameter.VAR_KEYWORD:
                other_keys = {"extra_items": annotation}
            elif parameter.kind is parameter.VAR_POSITIONAL:
                fields[name] = NotRequired[list[annotation]]  # type: ignore[valid-type]
                positional.append(f"*{name}")
            else:
                fields[name] = annotation if parameter.default is parameter.empty else NotRequired[annotation]
                if parameter.kind is not parameter.KEYWORD_ONLY:
                    positional.append(name)
        arguments = TypedDict("Arguments", fields, **other_keys)  # type: ignore[misc]
        accepted: Any = arguments if arguments.__required_keys__ else arguments | None
        if first := self._main_parameter:
            accepted |= Any if first.kind is first.VAR_POSITIONAL else first.annotation
        as_object = BeforeValidator(self._as_object, json_schema_input_type=accepted)
        return Annotated[arguments, as_object, Field(json_schema_extra={_POSITIONAL: [*positional]})]

    @property
    def _main_parameter(self) -> Parameter | None:
        """The parameter that a payload which is no object fills, if the others can do without a value."""
        first, *rest = self._all
        others_needed = any(other.default is other.empty and other.kind not in _VARIADIC for other in rest)
        return None if others_needed or first.kind is first.VAR_KEYWORD else first

    def _as_object(self, payload: Any) -> Any:
        if payload is None or isinstance(payload, dict):
            return payload or {}
        if isinstance(payload, BaseModel) or is_dataclass(payload):
            return vars(payload)
        if not (first := self._main_parameter):
            raise ValueError(f"it should be an object with the keys {', '.join(p.name for p in self._all)}")
        if first.kind is first.VAR_POSITIONAL and type(payload) is not list:
            return {first.name: [payload]}
        return {first.name: payload}


def as_payload(agent: str, schema: dict[str, Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Pack a call's arguments for an agent with this input schema. Raises `TypeError` as a function would."""
    if _POSITIONAL not in schema:
        if len(arguments) == 1 and not keywords:
            return arguments[0]
        if not arguments and not keywords:
            return None
        takes_a_value = _SOLE not in schema and schema.get("type", "object") != "object"
        if not arguments and len(keywords) == 1 and (takes_a_value or schema.get(_SOLE) in keywords):
            return next(iter(keywords.values()))
    names = schema[_POSITIONAL] if _POSITIONAL in schema else list(schema.get("properties", ()))
    if names and names[-1].startswith("*"):
        fixed = len(names) - 1
        names = [*names[:fixed], names[-1][1:]]
        if len(arguments) > fixed:
            arguments = (*arguments[:fixed], list(arguments[fixed:]))
    if len(arguments) > len(names):
        raise TypeError(f"{agent}() takes {len(names) or 1} positional arguments, but {len(arguments)} were given")
    payload = dict(zip(names, arguments, strict=False))
    if twice := payload.keys() & keywords.keys():
        raise TypeError(f"{agent}() got multiple values for {', '.join(sorted(twice))}")
    return payload | keywords


def _checkable(parameter: Parameter, function: Callable[..., Any]) -> Any:
    """The parameter's type, or `Any` if it has none that pydantic can check."""
    if parameter.annotation is parameter.empty:
        return Any
    original = inspect.unwrap(function.func if isinstance(function, partial) else function)
    names = getattr(original, "__globals__", None) or getattr(inspect.getmodule(original), "__dict__", {})
    # One annotation at a time, so that one that cannot be resolved does not spoil the others.
    holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
    try:
        annotation = get_type_hints(holder, names, include_extras=True)["it"]
        TypeAdapter(annotation).json_schema()
    except (NameError, SyntaxError, TypeError, AttributeError, PydanticUserError):
        return Any
    return annotation | None if parameter.default is None else annotation
