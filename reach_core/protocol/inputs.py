"""An effect's input, as named digests. They decide which entry it matches, and name what differs when none does."""

import dataclasses
import dis
import inspect
from collections.abc import Callable, Iterator, Mapping, MutableMapping, MutableSequence, MutableSet
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import PurePath
from types import CodeType
from typing import Any, Literal, get_origin

from pydantic import BaseModel

from reach_core.protocol.codec import digest
from reach_core.protocol.explicit_form import is_record

_PLAIN = frozenset({str, int, float, bool, bytes, type(None)})
_SKIPPED_RECEIVERS = (type, type(inspect))  # a class method's class, and a built-in function's module


def digests(values: Mapping[str, object]) -> dict[str, str]:
    """Raises `ValueError` if a value has no JSON form. A model or dataclass gives a digest for each field."""
    found = {}
    for name, value in values.items():
        try:
            essence = _essence(value)
            if essence is value or not is_record(value):
                found[name] = digest(essence)
            else:
                found |= {f"{name}.{field}": digest(part) for field, part in essence.items()}
        except RecursionError:
            raise ValueError("it contains itself") from None
        except ValueError:  # a model may know how to serialise a field that has no JSON form by itself
            found[name] = digest(value)
    return found


def _essence(value: Any) -> Any:
    """The value without the fields that are at their defaults, so that adding an optional field changes nothing.

    The class's name is kept instead, or two classes that differ only in their defaults would look alike.
    """
    if type(value) in _PLAIN:
        return value
    if isinstance(value, dict):
        if _PLAIN.issuperset(map(type, value.values())):
            return value
        return {key: _essence(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        if _PLAIN.issuperset(map(type, value)):
            return value
        return [_essence(item) for item in value]
    if not is_record(value):
        return value
    fields = {name: _essence(item) for name, item in _fields_not_at_default(value)}
    return fields | {"__class__": type(value).__name__}


def _fields_not_at_default(record: Any) -> Iterator[tuple[str, Any]]:
    declared: list[tuple[str, Any, Any, Any]]
    if isinstance(record, BaseModel):
        declared = [(name, f.default, f.default_factory, f.annotation) for name, f in type(record).model_fields.items()]
        yield from (record.model_extra or {}).items()
    else:
        declared = [(f.name, f.default, f.default_factory, f.type) for f in dataclasses.fields(record)]
    for name, default, factory, annotation in declared:
        value = getattr(record, name, None)
        if factory in (list, dict, set, tuple):  # any other factory may give a new value each time
            default = factory()
        if type(value) is not type(default) or value != default or get_origin(annotation) is Literal:
            yield name, value


def arguments_of(bound: partial[Any], stand_ins: Mapping[int, str]) -> dict[str, str]:
    """Digests of what a step is passed. `stand_ins` has names for the objects that count by name, by their `id`."""
    values = {f"argument {position}": value for position, value in enumerate(bound.args, 1)}
    values |= {f"argument {name}": value for name, value in bound.keywords.items()}
    return digests({name: stand_ins.get(id(value), value) for name, value in values.items()} if stand_ins else values)


class Captured:
    """What a step's function holds. What has no JSON form is left out: a client, a lock, the context."""

    def __init__(self, function: Callable[..., Any], stand_ins: Mapping[int, str]) -> None:
        self._function = function
        self._values = {name: value for name, value in _captures(function, "", set()) if id(value) not in stand_ins}
        self.digests: dict[str, str] = {}
        self.containers: dict[str, str] = {}
        """Those of the digests that the step might change."""
        for name, value in self._values.items():
            parts = _digests_of_data(name, value)
            self.digests |= parts
            if is_record(value) or isinstance(value, MutableMapping | MutableSequence | MutableSet):
                self.containers |= parts

    def changed(self) -> dict[str, str]:
        """Once the step has run: the parts that differ now, with their new digests."""
        # The agent's loop may have moved a variable on meanwhile. So the same objects are looked at again, and a
        # variable is read anew only if the function itself assigns to it.
        values, assigned = self._values, _nonlocals(getattr(self._function, "__code__", None))
        if assigned:
            values = values | {name: now for name, now in _captures(self._function, "", set()) if name in assigned}
        after: dict[str, str] = {}
        for name, value in values.items():
            after |= _digests_of_data(name, value)
        return {name: after.get(name, "") for name in self.digests | after if self.digests.get(name) != after.get(name)}


def _digests_of_data(name: str, value: object) -> dict[str, str]:
    """As `digests`. A value that has no JSON form as a whole, such as an order with its client, counts by its parts."""
    with suppress(ValueError):
        return digests({name: value})
    parts = _digests_of_parts(value, set())
    if is_record(value):
        return {f"{name}.{field}": part for field, part in parts.items()}
    return {name: digest(parts)} if parts else {}


def _digests_of_parts(value: object, seen: set[int]) -> dict[str, str]:
    """By field, key or position. A part that holds nothing with a JSON form is left out."""
    if id(value) in seen:
        return {}
    seen.add(id(value))
    found = {}
    for name, part in _parts_of(value):
        try:
            found[name] = digest(_essence(part))
        except (ValueError, RecursionError):
            if inner := _digests_of_parts(part, seen):
                found[name] = digest(inner)
    return found


def _parts_of(value: object) -> Iterator[tuple[str, object]]:
    if is_record(value):  # private fields go with the client, and may differ in each process
        yield from ((name, part) for name, part in _fields_not_at_default(value) if not name.startswith("_"))
    elif isinstance(value, list | tuple):
        yield from ((str(position), part) for position, part in enumerate(value))
    elif isinstance(value, dict):
        for key, part in value.items():
            with suppress(ValueError):
                yield digest(key), part


@lru_cache(maxsize=1024)
def _nonlocals(code: CodeType | None) -> frozenset[str]:
    instructions = dis.get_instructions(code) if code and code.co_freevars else ()
    return frozenset(each.argval for each in instructions if each.opname == "STORE_DEREF")


def _captures(function: Any, prefix: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """A method's object, a function's closure and defaults, and the same for each function among those."""
    if id(function) in seen:
        return
    seen.add(id(function))
    held: list[tuple[str, Any]] = []
    receiver = getattr(function, "__self__", None) if inspect.isroutine(function) else function
    if isinstance(function, partial):
        held = [("function", function.func), ("arguments", function.args), ("keywords", function.keywords)]
    elif receiver is not None and not isinstance(receiver, _SKIPPED_RECEIVERS):
        yield f"{prefix}self", str(receiver) if isinstance(receiver, PurePath) else receiver
    elif inspect.isfunction(function):
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the variable has no value yet
                held.append((name, cell.cell_contents))
        if "<" in code.co_qualname:  # a lambda or an inner function, whose defaults may be the agent's variables
            names = reversed(code.co_varnames[: code.co_argcount])
            held += zip(names, reversed(function.__defaults__ or ()), strict=False)
            held += (function.__kwdefaults__ or {}).items()
        if code.co_name == "<lambda>":  # all lambdas share a name, so the words in them tell them apart
            constants = [repr(each) for each in code.co_consts if isinstance(each, str | int | float)]
            yield f"{prefix}the lambda's code", [code.co_names, constants]
    for name, value in held:
        if inspect.isroutine(value) or isinstance(value, partial):
            yield prefix + name, getattr(value, "__qualname__", "")
            yield from _captures(value, f"{prefix}{name}.", seen)
        else:
            yield prefix + name, value
