"""A second JSON form, for the values that the usual one cannot carry.

Values are usually stored as pydantic writes them, with each field under its name. That fails for a field whose name
is another field's alias, for binary data in a model, which writes bytes as UTF-8, and for bytes outside a model, whose
base64 the next agent's type may take for text. The explicit form puts each field under the alias that it is read by,
and writes bytes as `{"~reach:base64": "..."}`. Any string may be stored text, so no string can mark bytes.
"""

import dataclasses
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import CoreConfig, CoreSchema, SchemaSerializer, SchemaValidator, core_schema, to_json

from reach_core.protocol.usual_form import AS_LIST, Node, map_nodes

BYTES_TAG = "~reach:base64"
"""No key of anyone's data. Its first character is rare, so that a search for it is quick."""
BINARY = (bytes, bytearray)
COLLECTIONS = (list, tuple, set, frozenset, deque)

_TAG = BYTES_TAG.encode()
_TILDE = _TAG[0]


class ExplicitForm:
    """Reads and writes one type, through a changed copy of its core schema."""

    def __init__(self, schema: CoreSchema, config: CoreConfig) -> None:
        self.has_bytes = False
        self.has_bytes_to_tag = False
        """Whether it has bytes outside a model that the usual form would write as base64."""
        self.has_iterables = False
        self.has_any = False
        """Whether the type leaves a part open, as `Any`, a bare `dict` and a model that allows extra fields do."""
        self.classes: set[type] = set()
        """The models and dataclasses that the type names."""
        self.has_doubtful_names = False
        """Whether a field that is stored under its name could be read into another field, or not at all."""
        self.has_doubtful_bytes = False
        """Whether a model writes its bytes in one encoding and reads them in another."""
        self._config = config
        self.has_aliases = False
        self._has_validator_of_raw_input = False
        self.core_schema = self._rewritten(schema, {})
        # A "before" or "wrap" validator sees the keys as they were stored, and may know a field only by its alias.
        self.has_doubtful_names |= self.has_aliases and self._has_validator_of_raw_input

    # A model's prebuilt validator and serialiser would take the place of the changed nodes inside it.
    @cached_property
    def validator(self) -> SchemaValidator:
        return SchemaValidator(self.core_schema, self._config, _use_prebuilt=False)

    @cached_property
    def serializer(self) -> SchemaSerializer:
        config = self._config | CoreConfig(ser_json_bytes="utf8")  # for the bytes that a custom serialiser returns
        return SchemaSerializer(self.core_schema, config, _use_prebuilt=False)

    def comparable(self, value: object) -> object:
        """The value as dicts and lists. What stands under `Any` is its JSON, since no more than that comes back."""
        return self.serializer.to_python(value, warnings=False)

    def _rewritten(self, part: Any, owner: Node) -> Any:
        """`owner` is the model, dataclass or typed dict that this is part of."""
        return map_nodes(partial(self._rewritten_node, owner=owner), part)

    def _rewritten_node(self, node: Node, owner: Node) -> Node | CoreSchema:
        owner = node if "config" in node else owner
        if "serialization" in node and node.get("schema", node).get("type") == "bytes":
            # What a custom serialiser returns is written as the outermost type says, and read as its owner says.
            self._compare_encodings(self._config or owner.get("config", {}), owner.get("config", self._config))
        if node["type"] in ("model-fields", "typed-dict") and _allows_extras(node, owner):
            node = {"extras_schema": core_schema.any_schema()} | node
        is_written_as_any = node.get("serialization") == {"type": "any"}
        untouched = ("default", "metadata", "keys_schema")  # a JSON key cannot be an object
        node = {key: value if key in untouched else self._rewritten(value, owner) for key, value in node.items()}
        if is_written_as_any:
            node |= _TAGGING
        match node["type"]:
            case "bytes":
                return self._tagged_bytes(node, owner)
            case "any":
                self.has_any = True
                return core_schema.no_info_after_validator_function(with_bytes, _TAGGING | node, ref=node.get("ref"))
            case "generator":
                self.has_iterables = True
                return node | AS_LIST | _TAGGING
            case "function-before" | "function-wrap":
                self._has_validator_of_raw_input = True
                if isinstance(node["function"], dict):  # a "wrap" serialiser has this type too, and a bare function
                    return _untagged_first(node)
            case "model" | "dataclass":
                self.classes.add(node["cls"])
                if node.get("custom_init"):
                    return _untagged_first(node)
            case "model-fields" | "typed-dict":
                self._write_as_read(node["fields"], owner)
            case "dataclass-args":
                self._write_as_read({field["name"]: field for field in node["fields"]}, owner)
        return node

    def _tagged_bytes(self, node: Node, owner: Node) -> CoreSchema:
        config = owner.get("config", {})
        self.has_bytes = True
        is_base64 = owner.get("config", self._config).get("ser_json_bytes") == "base64"
        self.has_bytes_to_tag |= is_base64 and owner.get("type") != "model"
        self._compare_encodings(config, config)
        writer = core_schema.wrap_serializer_function_ser_schema(_tag, schema=node, when_used="json")
        return core_schema.no_info_before_validator_function(_untag, node, ref=node.get("ref"), serialization=writer)

    def _compare_encodings(self, writer: Mapping[str, Any], reader: Mapping[str, Any]) -> None:
        if writer.get("ser_json_bytes", "utf8") != reader.get("val_json_bytes", "utf8"):
            self.has_doubtful_bytes = True

    def _write_as_read(self, fields: dict[str, Node], owner: Node) -> None:
        # An extra key may be any field's name, and a model's own __init__ takes aliases only.
        any_alias_is_doubtful = owner.get("config", {}).get("extra_fields_behavior") == "allow"
        any_alias_is_doubtful |= owner.get("custom_init", False)
        for name, field in fields.items():
            paths = _paths(field.get("validation_alias", name))
            field["serialization_alias"] = next((path[0] for path in paths if len(path) == 1), name)
            aliases = {path[0] for path in paths} - {name}
            self.has_aliases |= bool(aliases)
            if aliases & fields.keys() or (aliases and any_alias_is_doubtful):
                self.has_doubtful_names = True


def is_tagged(data: bytes) -> bool:
    """Whether this JSON may hold bytes in the explicit form."""
    return _TILDE in data and _TAG in data  # a search for one byte is many times quicker


def with_bytes(value: Any) -> Any:
    """Plain JSON, with bytes in the place of each tag."""
    if isinstance(value := _untag(value), dict):
        return {key: with_bytes(item) for key, item in value.items()}
    return [with_bytes(item) for item in value] if isinstance(value, list) else value


def is_record(value: object) -> bool:
    """Whether it is a model or a dataclass."""
    return hasattr(type(value), "__pydantic_fields_set__") or hasattr(type(value), "__dataclass_fields__")


def fields_of(record: Any) -> dict[str, Any]:
    fields = getattr(record, "__dict__", None) or {
        name: getattr(record, name, None) for name in getattr(record, "__dataclass_fields__", ())
    }
    return fields | extras if (extras := getattr(record, "__pydantic_extra__", None)) else fields


def _allows_extras(node: Node, owner: Node) -> bool:
    behaviour: str | None = node.get("extra_behavior") or owner.get("config", {}).get("extra_fields_behavior")
    return behaviour == "allow"


def _paths(alias: str | list[Any]) -> list[list[Any]]:
    """An alias is a key, a path of keys, or a list of such paths."""
    if isinstance(alias, str):
        return [[alias]]
    return alias if isinstance(alias[0], list) else [alias]


def _tag(value: object, otherwise: Callable[[object], object]) -> object:
    return {BYTES_TAG: b64encode(value).decode()} if isinstance(value, BINARY) else otherwise(value)


def _untag(value: object) -> object:
    if isinstance(value, dict) and len(value) == 1 and isinstance(value.get(BYTES_TAG), str):
        with suppress(ValueError):
            return b64decode(value[BYTES_TAG], validate=True)
    return value


def _untagged_first(node: Node) -> CoreSchema:
    """For a node that hands its input to the user's code, which knows nothing of tags."""
    inner = {key: value for key, value in node.items() if key != "ref"}
    return core_schema.no_info_before_validator_function(with_bytes, inner, ref=node.get("ref"))


def _with_tags(value: Any) -> object:
    """A value of any type, with a tag in the place of all bytes."""
    if isinstance(value, Iterator):
        raise ValueError("the attempt at the usual form has used up an iterator")
    kind: Any = type(value)
    if hasattr(kind, "__pydantic_serializer__"):
        serializer = form_of(kind).serializer
        return serializer.to_python(value, mode="json", by_alias=False, round_trip=True, warnings=False)
    if is_record(value):
        return {field.name: _with_tags(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: _with_tags(item) for key, item in value.items()}
    if isinstance(value, COLLECTIONS):
        return [_with_tags(item) for item in value]
    return _tag(value, otherwise=lambda other: other)


def _write_any(value: object, info: core_schema.SerializationInfo) -> object:
    tagged = _with_tags(value)
    return tagged if info.mode_is_json() else to_json(tagged)  # the other mode is that of `comparable`


_TAGGING = {"serialization": core_schema.plain_serializer_function_ser_schema(_write_any, info_arg=True)}


@lru_cache(maxsize=256)
def form_of(kind: Any) -> ExplicitForm:
    """The form of a class that pydantic has made, for where it stands in the place of `Any`."""
    adapter = TypeAdapter(kind)
    adapter.rebuild()  # a model with `defer_build` has no schema before this
    return ExplicitForm(adapter.core_schema, {})
