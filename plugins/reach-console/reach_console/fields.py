"""The fields of a form, made from a JSON Schema and the value that the form starts from.

Whatever has no simpler field, or holds a value that the simpler one would change, gets a box for its JSON.
"""

import re
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import quote

from msgspec import UNSET, json

from reach_console import values
from reach_core import InvalidPayload

Schema = dict[str, Any]
Kind = Literal["text", "lines", "number", "choice", "json"]

MOST_FIELDS = 100
_DEEPEST = 3
_ALTERED_BY_BROWSERS = re.compile("[\r\0]")


@dataclass
class Field:
    path: tuple[str, ...] = ()
    """The keys that lead to it. A field for the whole value has none."""
    kind: Kind = "json"
    value: Any = UNSET
    schema: Schema = field(default_factory=dict)
    is_required: bool = True
    is_nullable: bool = False

    @property
    def name(self) -> str:
        return "/".join(["value", *(quote(key, safe="") for key in self.path)])

    @property
    def label(self) -> str:
        return ".".join(self.path)

    @property
    def choices(self) -> dict[str, str]:
        """Labels by JSON text, if the schema allows only a few values."""
        if self.schema.get("type") == "boolean":
            return {"true": "Yes", "false": "No"}
        return {values.as_json(choice): str(choice) for choice in self.schema.get("enum", [])}

    @property
    def text(self) -> str:
        """What the field holds before anyone types."""
        if self.value is UNSET or (self.value is None and self.kind != "json"):
            return ""
        if self.kind == "text":
            return str(self.value)
        return "\n".join(self.value) if self.kind == "lines" else values.as_json(self.value)

    def read(self, text: str) -> Any:
        """The value that `text` stands for, or `UNSET` to leave the field out."""
        if not text and self.is_nullable:
            return None
        if self.kind == "text":
            return text
        if self.kind == "lines":
            return [line for line in text.split("\n") if line.strip()]
        if not text.strip():
            return UNSET
        value = None
        try:
            value = values.parse(text, self.label or "this")
        except InvalidPayload:
            if self.kind != "number":
                raise
        if self.kind == "number" and type(value) not in (int, float):
            raise InvalidPayload(f"the field {self.label or 'above'} takes a number, written like 1200 or 7.5")
        return value


def fields_of(schema: Schema, value: Any) -> list[Field]:
    fields = _unfold(schema, value, (), True, schema.get("$defs", {}))
    return fields if len(fields) <= MOST_FIELDS else [Field(value=value)]


def _unfold(schema: Any, value: Any, path: tuple[str, ...], is_required: bool, definitions: Schema) -> list[Field]:
    schema = _resolve(schema, definitions)
    properties = schema.get("properties", {})
    inner = {} if value is UNSET else value
    if properties and len(path) < _DEEPEST and isinstance(inner, dict) and inner.keys() <= properties.keys():
        required = schema.get("required", []) if is_required else []
        return [
            each
            for key, part in properties.items()
            for each in _unfold(part, inner.get(key, UNSET), (*path, key), key in required, definitions)
        ]
    members = [_resolve(member, definitions) for member in schema.get("anyOf", [])]
    others = [member for member in members if member.get("type") != "null"]
    is_nullable = len(members) == 2 and len(others) == 1
    if is_nullable:
        schema = others[0] | schema
    made = Field(path, _kind(schema), value, schema, is_required, is_nullable)
    if not _can_show(made):
        made.kind = "json"
    return [made]


def _resolve(schema: Any, definitions: Schema) -> Schema:
    if not isinstance(schema, dict):  # `true` is a schema too
        return {}
    named = definitions.get(schema.get("$ref", "").rpartition("/")[2])
    return named | schema if isinstance(named, dict) else schema


def _kind(schema: Schema) -> Kind:
    match schema:
        case {"enum": _} | {"type": "boolean"}:
            return "choice"
        case {"type": "string"}:
            return "text"
        case {"type": "integer" | "number"}:
            return "number"
        case {"type": "array", "items": {"type": "string"}}:
            return "lines"
    return "json"


def _can_show(made: Field) -> bool:
    value = made.value
    if value is UNSET or (value is None and made.is_nullable):
        return True
    if made.kind == "choice":
        return json.encode(value).decode() in made.choices
    if made.kind == "number":
        return type(value) in (int, float)
    if made.kind == "lines":
        return isinstance(value, list) and all(_is_text(line) and line.strip() and "\n" not in line for line in value)
    return _is_text(value)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and not _ALTERED_BY_BROWSERS.search(value)
