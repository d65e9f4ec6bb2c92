"""What a value can lose on its way through JSON.

Reading every value back to compare it would double the cost of storing it. So `survey` first notes the few kinds of
thing that can be lost, and `losses` compares only a value that holds one with what comes back.
"""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import Enum
from math import isfinite
from typing import Any

from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_json

from reach_core.config import Limits
from reach_core.errors import LimitExceeded
from reach_core.protocol.explicit_form import BINARY, COLLECTIONS, fields_of, is_record

NOT_FINITE = "holds NaN or infinity, which would come back as something else; use None"

_ASTERISKS = "**********"
_SECRETS = (Secret, SecretStr, SecretBytes)
_NOTHING: frozenset[type] = frozenset()


def survey(value: object, what: str, limits: Limits) -> frozenset[type]:
    """Weigh a value level by level, before it is copied: pydantic aborts the process when memory runs out.

    The weight is a floor on the JSON's size. It must be well past the limit, as a type may leave fields out.
    Returns the kinds of thing in it that JSON does not have: `bytes`, `float` for NaN or infinity, `dict` for keys
    that are binary or of several types, `Secret`, `Enum` for a member that stands for neither text nor a whole number,
    the class of each model and dataclass, `Iterable` for a generator or the like that it cannot look into, and `object`
    for the rest.
    """
    most = 2 * limits.payload_bytes
    if type(value) is int or (type(value) is str and len(value) <= most):
        return _NOTHING
    level: list[Collection[Any]] = [(value,)]
    kinds, weight, is_plain = _NOTHING, 0, True
    for _ in range(limits.payload_depth + 1):
        below: list[Collection[Any]] = []
        for container in level:
            weight += 2 * len(container)
            if weight > most:
                break
            for item in container:
                if (kind := type(item)) is str:
                    weight += len(item)
                elif kind is int or kind is bool or item is None:
                    pass
                elif kind is list:
                    below.append(item)
                elif isinstance(item, dict):
                    below.append(item.values())
                    for key in item:
                        if type(key) is not str:
                            if isinstance(key, bytes) or len(set(map(type, item))) > 1:
                                kinds |= {dict}
                            is_plain = False
                            break
                elif isinstance(item, float):
                    if not isfinite(item):
                        kinds |= {float}
                elif isinstance(item, BINARY):
                    kinds |= {bytes}
                    weight += len(item)
                elif kind in kinds or is_record(item):
                    if kind not in kinds:
                        kinds |= {kind}
                    below.append(fields_of(item).values())
                elif isinstance(item, _SECRETS):
                    kinds |= {Secret}
                elif isinstance(item, Enum) and not isinstance(item.value, str | int):
                    kinds |= {Enum}
                else:
                    is_plain = False
                    if isinstance(item, COLLECTIONS):
                        below.append(item)
                    elif hasattr(kind, "__iter__") and not isinstance(item, str):
                        kinds |= {Iterable}
        if weight > most:
            raise LimitExceeded(f"{what} has over {weight:,} bytes; limits.payload_bytes = {limits.payload_bytes:,}")
        if not (level := below):
            break
    return kinds if is_plain and not level else kinds | {object}


def losses(sent: Any, read: Any, *, is_model_as_json: bool = False) -> Iterator[str]:
    """What `read` lacks, in words that follow the value's name. A tuple that has become a list lacks nothing.

    Where the type is `Any`, a model comes back as its JSON, in which a field's own serialiser may make text of bytes.
    """
    parts: Any = ()
    if type(read) is BaseModel:
        yield f"would lose every field, as its type says only BaseModel: annotate it as {type(sent).__name__}"
    elif isinstance(sent, RootModel) and not is_record(read):
        parts, is_model_as_json = [(sent.root, read)], True
    elif is_record(sent) and (is_record(read) or isinstance(read, dict)):
        fields, kept = fields_of(sent), fields_of(read) if is_record(read) else read
        names = [*_field_names(type(sent)), *(getattr(sent, "model_extra", None) or ())]
        if (lost := names - kept.keys()) and (base := _base_without(type(sent), lost)):
            name = type(sent).__name__
            yield (
                f"holds {name} where its type says {base.__name__}, and would lose {', '.join(sorted(lost))}: "
                f"annotate it as {name}, or convert it to {base.__name__}"
            )
        if is_record(read) and not isinstance(sent, type(read)):
            yield (
                f"holds {type(sent).__name__}, which would come back as {type(read).__name__}: "
                "give each member of its union a `Literal` field that tells it from the others"
            )
        for name in fields_outside_init(type(read)):
            if _differs(fields.get(name), kept.get(name)):
                yield f"holds {type(read).__name__}, whose field {name} has init=False and would not come back the same"
        parts = [(fields.get(name), kept[name]) for name in names if name in kept]
        is_model_as_json |= isinstance(sent, BaseModel) and not is_record(read)
    elif isinstance(sent, Mapping) and isinstance(read, Mapping):
        if len(read) < len(sent) or any(isinstance(key, (bytes, *_SECRETS)) and key not in read for key in sent):
            yield "has keys that would not come back: use text, or annotate their type"
        parts = zip(sent.values(), read.values(), strict=False)
    elif isinstance(sent, COLLECTIONS) and isinstance(read, COLLECTIONS):
        if not (isinstance(sent, set | frozenset) and sent == read):  # equal sets need not be in the same order
            parts = zip(sent, read, strict=False)
    elif isinstance(sent, _SECRETS) and (read == _ASTERISKS or (isinstance(read, _SECRETS) and read != sent)):
        yield "holds a secret, which would be stored as asterisks; pass its name instead"
    elif isinstance(sent, BINARY) and sent != read and not is_model_as_json:
        yield "holds bytes that would come back changed, or as another member of its union: annotate them as `bytes`"
    elif isinstance(sent, float) and not isfinite(sent) and not isinstance(read, float):
        yield NOT_FINITE
    for item, item_read in parts:
        yield from losses(item, item_read, is_model_as_json=is_model_as_json)


def fields_outside_init(kind: type) -> list[str]:
    """A dataclass's fields that are made anew when it is read. One with `compare=False` is no part of its value."""
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return [field.name for field in fields if field.compare and not field.init]


def _differs(sent: object, read: object) -> bool:
    """By their JSON. What has none, such as a lock or a client, is no data."""
    try:
        return to_json(sent, bytes_mode="hex") != to_json(read, bytes_mode="hex") and sent != read
    except ValueError:
        return False


def _field_names(kind: Any) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return list(kind.model_fields)


def _base_without(kind: type, fields: set[str]) -> type | None:
    """The nearest model or dataclass that a class derives from, of those that have none of these fields."""
    for base in kind.__mro__[1:]:
        is_own = base not in (BaseModel, RootModel) and (issubclass(base, BaseModel) or dataclasses.is_dataclass(base))
        if is_own and fields.isdisjoint(_field_names(base)):
            return base
    return None
