"""Stores an exception as JSON, and makes it again for a replay. Nothing is unpickled, and no module is imported."""

import math
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import reduce
from operator import or_
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, TypeVar
from uuid import UUID

from msgspec import convert, to_builtins
from pydantic import ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

from reach_core.protocol.codec import storable
from reach_core.protocol.journal import Raised

_T = TypeVar("_T")
_LONGEST_TEXT = 100_000
_DEEPEST = 10
_DEPTH_OF_EXCEPTION = 3
"""What an exception inside another adds to the depth. Each may point at several, or back at the first."""
_TYPE = "$type"
"""Marks an object that stands for a value of another type than JSON has."""
_FROM_TEXT: dict[str, Callable[[str], object]] = {
    "Decimal": Decimal,
    "UUID": UUID,
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "float": float,
    "PosixPath": Path,
    "WindowsPath": Path,
    "PurePosixPath": PurePosixPath,
    "PureWindowsPath": PureWindowsPath,
}
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_SLOTS_LEFT_OUT = {
    (BaseException, "__suppress_context__"),
    (AttributeError, "obj"),  # the whole object that lacks the attribute, which may hold secrets
    (BaseExceptionGroup, "exceptions"),  # these are stored as `members`
}


def to_record(error: BaseException) -> Raised:
    return _record(error, 0)


def _record(error: BaseException, depth: int) -> Raised:
    classes = [(each.__module__, each.__qualname__) for each in type(error).__mro__ if issubclass(each, BaseException)]
    raised = Raised(classes, message_of(error))
    if isinstance(error, BaseExceptionGroup):
        raised.arguments = [storable(error.message)]
        raised.members = [_record(each, depth) for each in error.exceptions]
    elif isinstance(error, ValidationError):
        problems = [[each["type"], each["msg"], each["loc"], each["input"]] for each in error.errors()]
        raised.arguments = [error.title, [[_as_json(part, depth, or_else=None) for part in each] for each in problems]]
    else:
        raised.arguments = [_as_json(argument, depth, or_else=message_of(argument)) for argument in error.args]
    for name, value in _attributes_of(error).items():
        try:
            raised.attributes[name] = _json(value, depth)
        except TypeError:
            fields = getattr(value, "__dict__", {}).items()
            if numbers := {field: n for field, n in fields if isinstance(n, int) and not field.startswith("_")}:
                raised.numbers[name] = _json(numbers, 0)
    return raised


def _attributes_of(error: BaseException) -> dict[str, object]:
    """Its cause, its `__dict__` and its slots, which are where built-in exceptions keep theirs."""
    found: dict[str, object] = {}
    for base in type(error).__mro__:
        for name, slot in vars(base).items():
            if isinstance(slot, MemberDescriptorType) and (base, name) not in _SLOTS_LEFT_OUT:
                with suppress(AttributeError):  # the slot is empty
                    value = slot.__get__(error)
                    # An empty slot of a built-in class reads as `None`, but setting it so would change the message.
                    if value is not None or base.__module__ != "builtins":
                        found[name] = value
    if error.__cause__ is not None:
        found["__cause__"] = error.__cause__
    return found | vars(error)


def from_record(raised: Raised) -> BaseException:
    """An exception of the same class, message and JSON attributes. No `__init__` of the class is run."""
    module, name = raised.classes[0]
    found = _find_class(raised.classes)
    if found is ValidationError:
        return _validation_error(*_restore(raised.arguments))
    arguments = _restore(raised.arguments)
    if raised.members:
        arguments.append(list(map(from_record, raised.members)))
    with suppress(Exception):
        error = _make(found, arguments, raised)
        if (found.__module__, found.__qualname__) == (module, name) and message_of(error) == raised.message:
            return error
    # Its class is gone, or makes its message from something that JSON cannot hold. A subclass stands in for it.
    members = {"__module__": module, "__qualname__": name, "__str__": lambda _: raised.message}
    try:
        return _make(type(name.rpartition(".")[2], (found,), members), arguments, raised)
    except Exception:  # it can be neither made nor subclassed from Python
        return _make(type(name.rpartition(".")[2], (Exception,), members), [], raised)


def message_of(value: object) -> str:
    try:
        return storable(str(value))[:_LONGEST_TEXT]
    except Exception:
        return f"<{type(value).__name__} whose __str__ fails>"


def _find_class(classes: list[tuple[str, str]]) -> type[BaseException]:
    """The first of the named classes that exists. Of several with one name, such as a local class, the newest."""
    by_name = _subclasses(BaseException)
    return next(by_name[name] for name in classes if name in by_name)


def _subclasses(base: type[_T]) -> dict[tuple[str, str], type[_T]]:
    loaded = [base]
    for each in loaded:  # the list grows as it is read
        loaded += each.__subclasses__()
    return {(each.__module__, each.__qualname__): each for each in loaded if not _stands_in(each)}


def _stands_in(kind: type) -> bool:
    return getattr(vars(kind).get("__str__"), "__module__", None) == __name__


def _make(kind: type[BaseException], arguments: list[Any], raised: Raised) -> BaseException:
    built_in = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error: BaseException = built_in.__new__(kind, *arguments)
    object.__setattr__(error, "args", tuple(arguments))
    objects = {name: SimpleNamespace(**numbers) for name, numbers in raised.numbers.items()}
    for name, value in (_restore(raised.attributes) | objects).items():
        with suppress(AttributeError, TypeError):  # a read-only property
            object.__setattr__(error, name, value)
    return error


def _validation_error(title: str, problems: list[list[Any]]) -> ValidationError:
    """pydantic's error can be neither subclassed nor made in the usual way."""
    details = [
        InitErrorDetails(type=PydanticCustomError(kind, message), loc=tuple(place), input=value)
        for kind, message, place, value in problems
    ]
    return ValidationError.from_exception_data(title, details)


def _as_json(value: Any, depth: int, or_else: Any) -> Any:
    try:
        return _json(value, depth)
    except TypeError:
        return or_else


def _json(value: Any, depth: int) -> Any:
    """A copy that JSON can hold. Raises `TypeError` if there is none."""
    if isinstance(value, Enum):
        return {_TYPE: "enum", "class": [type(value).__module__, type(value).__qualname__], "name": value.name}
    if isinstance(value, str):
        return storable(value)[:_LONGEST_TEXT]
    if isinstance(value, bytes):
        return {_TYPE: "bytes", "text": value[:_LONGEST_TEXT].decode("latin-1")}
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else {_TYPE: "float", "text": str(float(value))}
    if isinstance(value, timedelta):
        return {_TYPE: "timedelta", "seconds": value.total_seconds()}
    if type(value).__name__ in _FROM_TEXT:
        return {_TYPE: type(value).__name__, "text": storable(str(value))}
    if depth >= _DEEPEST:
        raise TypeError
    return _json_of_container(value, depth + 1)


def _json_of_container(value: Any, depth: int) -> Any:
    if isinstance(value, BaseException):
        return {_TYPE: "exception", "record": to_builtins(_record(value, depth + _DEPTH_OF_EXCEPTION))}
    if isinstance(value, list):
        return [_json(item, depth) for item in value]
    for name, collection in _COLLECTIONS.items():
        if isinstance(value, collection):
            return {_TYPE: name, "items": [_json(item, depth) for item in value]}
    if not isinstance(value, dict):
        raise TypeError
    if all(type(key) is str and key != _TYPE for key in value):
        return {storable(key): _json(item, depth) for key, item in value.items()}
    return {_TYPE: "dict", "items": [[_json(key, depth), _json(item, depth)] for key, item in value.items()]}


def _restore(data: Any) -> Any:
    """The reverse of `_json`."""
    if isinstance(data, list):
        return [_restore(item) for item in data]
    if not isinstance(data, dict):
        return data
    match data.get(_TYPE):
        case "bytes":
            return data["text"].encode("latin-1")
        case "timedelta":
            return timedelta(seconds=data["seconds"])
        case "enum":
            module, class_name = data["class"]
            return _member(module, class_name, data["name"])
        case "exception":
            return from_record(convert(data["record"], Raised))
        case "dict":
            return dict(_restore(data["items"]))
        case str(kind) if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](_restore(data["items"]))
        case str(kind) if kind in _FROM_TEXT:
            return _FROM_TEXT[kind](data["text"])
    return {key: _restore(item) for key, item in data.items()}


def _member(module: str, class_name: str, name: str | None) -> object:
    """An enum's member, or only its name if it is gone. Combined flags have a name such as "READ|WRITE"."""
    members = getattr(_subclasses(Enum).get((module, class_name)), "__members__", {})
    parts = [members.get(part) for part in (name or "").split("|")]
    return name if None in parts else reduce(or_, parts)
