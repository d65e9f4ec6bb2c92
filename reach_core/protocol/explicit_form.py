"""A second JSON form, for the values that the usual one cannot carry.

Values are usually stored with each field under its name, and bytes as the type's own configuration has them, which
in a model is UTF-8 text. That fails for binary data, and for a field whose name is another field's alias. The explicit
form puts each field under the alias that it is read by, and writes bytes as `{"$base64": "..."}`. Any string may be
stored text, so only something other than a string can mark binary data.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from pydantic_core import CoreConfig, CoreSchema, SchemaSerializer, SchemaValidator, core_schema

BYTES_TAG = "$base64"

_Node = dict[str, Any]


class ExplicitForm:
    """Reads and writes one type, through a changed copy of its core schema."""

    def __init__(self, schema: CoreSchema, config: CoreConfig) -> None:
        self.has_bytes = False
        self.has_doubtful_names = False
        """Whether a field that is stored under its name could be read into another field, or not at all."""
        self.has_doubtful_bytes = False
        """Whether a model writes its bytes in one encoding and reads them in another."""
        self._config = config
        self._has_aliases = False
        self._has_validator_of_raw_input = False
        self._schema = self._rewritten(schema, {})
        # A "before" or "wrap" validator sees the keys as they were stored, and may know a field only by its alias.
        self.has_doubtful_names |= self._has_aliases and self._has_validator_of_raw_input

    # A model's prebuilt validator and serialiser would take the place of the changed nodes inside it.
    @cached_property
    def validator(self) -> SchemaValidator:
        return SchemaValidator(self._schema, self._config, _use_prebuilt=False)

    @cached_property
    def serializer(self) -> SchemaSerializer:
        config = self._config | CoreConfig(ser_json_bytes="utf8")  # for the bytes that a custom serialiser returns
        return SchemaSerializer(self._schema, config, _use_prebuilt=False)

    def _rewritten(self, node: Any, owner: _Node) -> Any:
        """`owner` is the model, dataclass or typed dict that the node is part of."""
        if type(node) in (list, tuple):
            return type(node)(self._rewritten(item, owner) for item in node)
        if not isinstance(node, dict):
            return node
        if not isinstance(node.get("type"), str):  # a table of fields or choices, whose keys are the user's
            return {key: self._rewritten(value, owner) for key, value in node.items()}
        owner = node if "config" in node else owner
        if "serialization" in node and node.get("schema", node).get("type") == "bytes":
            # What a custom serialiser returns is written as the outermost type says, and read as its owner says.
            self._compare_encodings(self._config or owner.get("config", {}), owner.get("config", self._config))
        untouched = ("default", "metadata", "keys_schema")  # a JSON key cannot be an object
        node = {key: value if key in untouched else self._rewritten(value, owner) for key, value in node.items()}
        self._has_validator_of_raw_input |= node["type"] in ("function-before", "function-wrap")
        if node["type"] == "bytes":
            return self._tagged_bytes(node, owner.get("config", {}))
        if node["type"] in ("model-fields", "typed-dict"):
            self._write_as_read(node["fields"], owner)
        elif node["type"] == "dataclass-args":
            self._write_as_read({field["name"]: field for field in node["fields"]}, owner)
        return node

    def _tagged_bytes(self, node: _Node, config: _Node) -> CoreSchema:
        self.has_bytes = True
        self._compare_encodings(config, config)
        writer = core_schema.wrap_serializer_function_ser_schema(_tag, schema=node, when_used="json")
        return core_schema.no_info_before_validator_function(_untag, node, ref=node.get("ref"), serialization=writer)

    def _compare_encodings(self, writer: Mapping[str, Any], reader: Mapping[str, Any]) -> None:
        if writer.get("ser_json_bytes", "utf8") != reader.get("val_json_bytes", "utf8"):
            self.has_doubtful_bytes = True

    def _write_as_read(self, fields: dict[str, _Node], owner: _Node) -> None:
        # An extra key may be any field's name, and a model's own __init__ takes aliases only.
        any_alias_is_doubtful = owner.get("config", {}).get("extra_fields_behavior") == "allow"
        any_alias_is_doubtful |= owner.get("custom_init", False)
        for name, field in fields.items():
            paths = _paths(field.get("validation_alias", name))
            field["serialization_alias"] = next((path[0] for path in paths if len(path) == 1), name)
            aliases = {path[0] for path in paths} - {name}
            self._has_aliases |= bool(aliases)
            if aliases & fields.keys() or (aliases and any_alias_is_doubtful):
                self.has_doubtful_names = True


def _paths(alias: str | list[Any]) -> list[list[Any]]:
    """An alias is a key, a path of keys, or a list of such paths."""
    if isinstance(alias, str):
        return [[alias]]
    return alias if isinstance(alias[0], list) else [alias]


def _tag(value: object, otherwise: Callable[[object], object]) -> object:
    return {BYTES_TAG: b64encode(value).decode()} if isinstance(value, bytes) else otherwise(value)


def _untag(value: object) -> object:
    if isinstance(value, dict) and len(value) == 1 and isinstance(value.get(BYTES_TAG), str):
        return b64decode(value[BYTES_TAG], validate=True)
    return value
