"""A stage's result as the input of the next, which may spell bytes another way.

A model writes its bytes as UTF-8, base64 or hex. Text in one of those is often valid in another, so the next stage
would get other bytes, and no error. Each such text is replaced by a tag, which every type reads alike.
"""

from base64 import urlsafe_b64decode
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from msgspec import json

from reach_core.config import Limits
from reach_core.protocol.codec import Codec, check_limits
from reach_core.protocol.explicit_form import BYTES_TAG, with_bytes

Schema = dict[str, Any]

_READERS: dict[str, Callable[[str], bytes]] = {"binary": str.encode, "base64url": urlsafe_b64decode}
"""How text becomes bytes, by the `format` that a JSON Schema gives it."""


def for_next_stage(result: bytes, writer: Codec, reader_schemas: list[Schema], limits: Limits) -> bytes:
    """`reader_schemas` describe the next stage's input, by its fields' aliases and by their names."""
    if writer.schema_as_json in map(json.encode, reader_schemas):
        return result
    places = [place for schema in reader_schemas for place in _Place(schema, schema).choices()]
    try:
        written, value = json.decode(result), writer.decode(result, "the result")
        tagged = writer.with_tags(value)
        corrected = _with_needed_tags(written, tagged, places)
        if corrected == written:
            return result
        # It stays this stage's result, so its own type must read it as before. A validator may want only the text.
        read_again = writer.decode(data := json.encode(corrected), "the result")
        if read_again != value and writer.with_tags(read_again) != tagged:
            return result
    except Exception:  # a validator may raise anything
        return result
    check_limits(data, "the result", limits)
    return data


class _Place(NamedTuple):
    """A part of a JSON Schema."""

    schema: Schema
    root: Schema

    def choices(self) -> Iterator["_Place"]:
        """The members of a union, with their references followed."""
        if reference := self.schema.get("$ref"):
            yield from _Place(self.root.get("$defs", {}).get(reference.rpartition("/")[2], {}), self.root).choices()
        elif members := self.schema.get("anyOf") or self.schema.get("oneOf"):
            for member in members:
                yield from _Place(member, self.root).choices()
        else:
            yield self

    def may_hold(self, record: dict[str, Any]) -> bool:
        """Whether it has the required fields, and the `Literal` values that tell a union's members apart."""
        fields = self.schema.get("properties", {}).items()
        literals = {name: field["const"] for name, field in fields if isinstance(field, dict) and "const" in field}
        has_required = record.keys() >= set(self.schema.get("required", ()))
        return has_required and all(record.get(name, literal) == literal for name, literal in literals.items())

    def below(self, key: str | int) -> Iterator["_Place"]:
        """What a field, or the item at a position, may be."""
        if isinstance(key, str):
            part = self.schema.get("properties", {}).get(key, self.schema.get("additionalProperties"))
        else:
            of_a_tuple = self.schema.get("prefixItems", [])
            part = of_a_tuple[key] if key < len(of_a_tuple) else self.schema.get("items")
        if isinstance(part, dict):
            yield from _Place(part, self.root).choices()


def _with_needed_tags(written: Any, tagged: Any, places: list[_Place]) -> Any:
    """`tagged` is the same value as `written`, with a tag for all its bytes."""

    def corrected(key: str | int, part: Any, tagged_part: Any) -> Any:
        if not isinstance(tagged_part, dict | list):
            return part
        # Each is kept once: the members of a recursive union all lead to the same ones again.
        below = {id(each.schema): each for place in places for each in place.below(key)}
        return _with_needed_tags(part, tagged_part, list(below.values()))

    if isinstance(written, str) and isinstance(tagged, dict) and BYTES_TAG in tagged:
        return tagged if _is_misread(written, with_bytes(tagged), places) else written
    if isinstance(written, dict) and isinstance(tagged, dict):
        places = [place for place in places if place.may_hold(written)]
        return {key: corrected(key, part, tagged.get(key)) for key, part in written.items()}
    if isinstance(written, list) and isinstance(tagged, list) and len(written) == len(tagged):
        return [corrected(position, part, tagged[position]) for position, part in enumerate(written)]
    return written


def _is_misread(text: str, meant: bytes, places: list[_Place]) -> bool:
    """A reader that also takes text there gets the text."""
    formats = {place.schema.get("format", "") for place in places if place.schema.get("type") == "string"}
    if not formats <= _READERS.keys():
        return False
    try:
        return any(_READERS[name](text) != meant for name in formats)
    except ValueError:
        return True
