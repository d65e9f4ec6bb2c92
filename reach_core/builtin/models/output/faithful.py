"""Validation that keeps what the model wrote.

pydantic loses data in three ways. It reads a JSON number as a float before it makes a `Decimal` or an `int` of it, or
hands it to a validator. It reads a date such as 20240115, or a time such as 1430, as a number of seconds. And it
ignores a key that it does not know, so that a value under a wrong key gives way to its field's default. This module
builds a validator from a copy of the type's core schema, in which those kinds of node are replaced.
"""

import inspect
import json
import re
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from decimal import Decimal, InvalidOperation
from functools import lru_cache, partial
from math import isfinite
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter
from pydantic_core import PydanticCustomError, SchemaValidator, ValidationError
from pydantic_core.core_schema import no_info_after_validator_function, no_info_before_validator_function

from reach_core.builtin.models.output.reply_text import Unusable

_Node = dict[str, Any]
_Spellings = dict[float, set[str]]
_Reading = TypeVar("_Reading", str, Decimal)
_NUMBER = re.compile(r"\s*[-+]?[\d.]+\s*")
_ZERO = re.compile(r"-?[0.]+([eE][-+]?\d{1,3})?")
_HOW_TO_WRITE = {
    "date": "date with hyphens, as YYYY-MM-DD",
    "datetime": "date with hyphens, beginning YYYY-MM-DD",
    "time": "time with a colon, beginning HH:MM",
}

# Not pydantic's `context`, which the type's own validators would see.
_spellings: ContextVar[_Spellings] = ContextVar("spellings")


class Document:
    """Valid JSON, read along with how each of its floats was written."""

    def __init__(self, text: str) -> None:
        self.spellings: _Spellings = {}
        self.data = json.loads(text, object_pairs_hook=_without_conflicts, parse_float=self._float)

    def as_written(self, data: Any) -> Any:
        """The data or a part of it, with floats that give a `Decimal` field the digits that were written."""
        token = _spellings.set(self.spellings)
        try:
            return _with_floats(_written_if_known, data)
        finally:
            _spellings.reset(token)

    def _float(self, spelling: str) -> float:
        number = float(spelling)
        if not isfinite(number) or (number == 0 and not _ZERO.fullmatch(spelling)):
            raise Unusable("a number is too large or too small")
        self.spellings.setdefault(number, set()).add(spelling)
        return number


class FaithfulValidator:
    def __init__(self, adapter: TypeAdapter[Any]) -> None:
        adapter.rebuild()  # a model with `defer_build` has no schema before this
        self._validator = _validator_for(adapter.core_schema)

    def validate(self, data: object, document: Document) -> Any:
        """`data` is the document's data, or a part of it. Raises pydantic's `ValidationError`."""
        token = _spellings.set(document.spellings)
        try:
            return self._validator.validate_json(json.dumps(data))
        finally:
            _spellings.reset(token)


class WrittenFloat(float):
    """A float that prints with the digits that the model wrote, so that `Decimal(str(number))` has them too."""

    def __init__(self, spelling: str) -> None:
        self._spelling = spelling

    def __repr__(self) -> str:
        return self._spelling


def _validator_for(schema: Any) -> SchemaValidator:
    # A model's prebuilt validator would take the place of the changed nodes inside it.
    return SchemaValidator(_rewritten(schema, {}), _use_prebuilt=False)


def _rewritten(node: Any, config: _Node) -> Any:
    if type(node) in (list, tuple):
        return type(node)(_rewritten(item, config) for item in node)
    if not isinstance(node, dict):
        return node
    if not isinstance(node.get("type"), str):  # a table of fields or choices, whose keys are the user's
        return {key: _rewritten(value, config) for key, value in node.items()}
    config = node.get("config", config)
    untouched = ("default", "metadata", "serialization", "function", "json_schema_input_schema")
    node = {key: value if key in untouched else _rewritten(value, config) for key, value in node.items()}
    ignores_keys = (node.get("extra_behavior") or config.get("extra_fields_behavior") or "ignore") == "ignore"
    reference = node.get("ref")
    match node["type"]:
        case "decimal":
            return no_info_before_validator_function(_as_written, node | {"strict": False}, ref=reference)
        case "int" if not node.get("strict", config.get("strict")):  # a strict one takes no float
            return no_info_before_validator_function(_unrounded, node, ref=reference)
        case "function-before" | "function-wrap" | "function-plain":
            function = node["function"]["function"]
            node["function"] = node["function"] | {"function": _given_written_floats(function)}
        case "any":
            return no_info_after_validator_function(partial(_with_floats, float), node, ref=reference)
        case "model" if node.get("custom_init"):
            node["revalidate_instances"] = "never"  # or `__init__` would run twice
            return no_info_before_validator_function(partial(_initialised, node["cls"]), node, ref=reference)
        case "date" | "datetime" | "time":
            exact = SchemaValidator({"type": node["type"], "strict": True})
            read = partial(_not_as_seconds, exact, _HOW_TO_WRITE[node["type"]])
            return no_info_before_validator_function(read, node | {"strict": False}, ref=reference)
        case "generator":  # an `Iterable`, whose items pydantic would check only as the user's code reads them
            node["type"] = "list"
        case "model-fields":
            node["fields"] = {name: _also_by_name(name, field) for name, field in node["fields"].items()}
            if ignores_keys:
                check = partial(_refuse_misplaced, set(node["fields"]))
                return no_info_after_validator_function(check, node | {"extra_behavior": "allow"}, ref=reference)
        # These two do not tell which keys were given, so with any optional field an unknown key is in doubt.
        case "typed-dict":
            node["fields"] = {name: _also_by_name(name, field) for name, field in node["fields"].items()}
            if ignores_keys and any(map(_is_optional, node["fields"].values())):
                node["extra_behavior"] = "forbid"
        case "dataclass-args":
            node["fields"] = [_also_by_name(field["name"], field) for field in node["fields"]]
            if ignores_keys and any(map(_is_optional, node["fields"])):
                node["extra_behavior"] = "forbid"
    return node


def _is_optional(field: _Node) -> bool:
    return field["schema"]["type"] == "default" or not field.get("required", True)


def _also_by_name(name: str, field: _Node) -> _Node:
    """A JSON Schema cannot state an `AliasPath`, and asks for the field by its name. So that has to be accepted."""
    alias = field.get("validation_alias")
    if not isinstance(alias, list):
        return field
    paths = alias if isinstance(alias[0], list) else [alias]
    if paths is alias and any(len(path) == 1 for path in paths):
        return field
    return field | {"validation_alias": [*paths, [name]]}


def _as_written(value: object) -> object:
    if isinstance(value, str):
        with suppress(InvalidOperation):  # so that in `Decimal | str` it stays the exact match that it is in JSON
            return Decimal(value)
    if not isinstance(value, float) or value not in _spellings.get():
        return value
    return Decimal(_only(_spellings.get()[value]))


def _unrounded(value: object) -> object:
    """For an `int`: the number that was written, where the nearest float is another whole number."""
    if not isinstance(value, float) or not value.is_integer() or value not in _spellings.get():
        return value
    written = _only(set(map(Decimal, _spellings.get()[value])))
    return value if written == value else written


def _only(readings: set[_Reading]) -> _Reading:
    """pydantic gives only the float, so of several numbers that share it, nothing tells which one is meant."""
    if len(readings) > 1:
        raise PydanticCustomError("decimal_digits", "Write this number as a string, so that its digits are kept")
    return next(iter(readings))


def _given_written_floats(function: Callable[..., Any]) -> Callable[..., Any]:
    def validate(value: object, *others: object) -> Any:
        return function(_with_floats(_written, value), *others)

    validate.__name__ = getattr(function, "__name__", "validate")  # errors in a union are labelled with it
    return validate


def _written(number: float) -> float:
    spellings = _spellings.get().get(number)
    if not spellings or spellings == {repr(number)}:
        return number
    _only(set(map(Decimal, spellings)))  # 1.5 will do for 1.50, but not for another number
    return WrittenFloat(min(spellings, key=lambda spelling: (len(spelling), spelling)))


def _written_if_known(number: float) -> float:
    try:
        return _written(number)
    except PydanticCustomError:
        return number


def _with_floats(convert: Callable[[float], float], value: Any) -> Any:
    if type(value) is dict:
        return {key: _with_floats(convert, item) for key, item in value.items()}
    if type(value) is list:
        return [_with_floats(convert, item) for item in value]
    return convert(value) if type(value) in (float, WrittenFloat) else value


def _initialised(model: type[BaseModel], fields: object) -> object:
    """Call a model's own `__init__`, as pydantic would, but have `super().__init__` use a faithful validator."""
    if not isinstance(fields, dict):
        return fields
    instance = model.__new__(model)
    try:
        inspect.signature(model.__init__).bind(instance, **fields)
    except TypeError as error:  # a key is missing or unknown, which is the reply's mistake and not the program's
        raise ValueError(error) from None
    vars(instance)["__pydantic_validator__"] = _validator_within_init(model)  # it hides the class's
    model.__init__(instance, **_with_floats(_written, fields))
    vars(instance).pop("__pydantic_validator__", None)
    return instance


@lru_cache(maxsize=256)
def _validator_within_init(model: type[BaseModel]) -> SchemaValidator:
    model.model_rebuild()  # for one with `defer_build`
    schema: Any = model.__pydantic_core_schema__
    definitions = {definition["ref"]: definition for definition in schema.get("definitions", ())}

    def without_init(node: _Node) -> _Node:
        if node["type"] == "definition-ref":
            node = definitions[node["schema_ref"]]
        return node | ({"custom_init": False} if node["type"] == "model" else {"schema": without_init(node["schema"])})

    return _validator_for(without_init(schema))


def _not_as_seconds(exact: SchemaValidator, how_to_write: str, value: object) -> object:
    if isinstance(value, int | float) or (isinstance(value, str) and _NUMBER.fullmatch(value)):
        raise PydanticCustomError("bare_number", "Write this {how}", {"how": how_to_write})
    if isinstance(value, str):
        with suppress(ValidationError):  # so that in `datetime | date` it stays the exact match that it is in JSON
            return exact.validate_json(json.dumps(value))
    return value


def _refuse_misplaced(fields: set[str], result: tuple[_Node, _Node, set[str]]) -> tuple[_Node, None, set[str]]:
    """An unknown key beside a whole answer is a remark. Where a field is left out, it may hold that field's value."""
    values, unknown, keys = result
    given = keys - unknown.keys()
    if unknown and given != fields:
        raise PydanticCustomError(
            "misplaced_value",
            "Has an unknown key, and leaves out {fields}; use only the keys of the form",
            {"fields": ", ".join(sorted(fields - given))},
        )
    return values, None, given


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data = dict(pairs)
    if len(data) < len(pairs) and any(data[key] != value for key, value in pairs):
        raise Unusable("an object gives one key twice, with different values")
    return data
