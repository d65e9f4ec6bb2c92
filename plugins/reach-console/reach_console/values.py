"""Payloads and results, as people read and edit them.

JSON is only ever parsed here, on the server, where an integer keeps all its digits.
"""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Raw, json
from pydantic_core import from_json

from reach_core import InvalidPayload

Format = Literal["text", "json"]
Schema = dict[str, Any]

_SHOWN = 20_000
_EDITABLE = 256 * 1024
_ALTERED_BY_BROWSERS = re.compile("[\r\0]")
_BLANKS: dict[str, Any] = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": []}


@dataclass
class Excerpt:
    text: str
    format: Format
    is_cut: bool


@dataclass
class Editor:
    text: str | None
    """`None` if the value is too large for a text box, and can only be replaced by a file."""
    format: Format
    schema: Schema
    choices: dict[str, str] = field(default_factory=dict)
    """Labels by JSON text, if the schema allows only a few values."""


def excerpt(value: object) -> Excerpt:
    """The start of a text, or of any other value as JSON. A JSON string is shown as the text that it holds."""
    if not isinstance(value, str):
        data = bytes(value) if isinstance(value, Raw) else json.encode(value)
        if not data.startswith(b'"'):
            text = _indent(data) if len(data) <= _EDITABLE else data[:_EDITABLE].decode(errors="ignore")
            return Excerpt(text[:_SHOWN], "json", len(text) > _SHOWN)
        value = json.decode(data, type=str)
    return Excerpt(value[:_SHOWN], "text", len(value) > _SHOWN)


def editor_for(data: bytes, schema: Schema) -> Editor:
    if len(data) > _EDITABLE:
        return Editor(None, "json", schema)
    text = json.decode(data) if schema.get("type") == "string" else None
    if isinstance(text, str) and not _ALTERED_BY_BROWSERS.search(text):
        return Editor(text, "text", schema)
    return Editor(_indent(data), "json", schema)


def blank_editor(schema: Schema) -> Editor:
    """An editor for a value that does not exist yet."""
    if schema.get("type") == "boolean":
        return Editor("", "json", schema, {"true": "Yes", "false": "No"})
    if "enum" in schema:
        return Editor("", "json", schema, {json.encode(choice).decode(): str(choice) for choice in schema["enum"]})
    if "properties" in schema:
        return editor_for(json.encode(_outline(schema, schema.get("$defs", {}), 3)), schema)
    return Editor("", "text" if schema.get("type") == "string" else "json", schema)


def parse(text: str | bytes, format: Format) -> Any:
    if format == "text":
        return text
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise InvalidPayload(f"this is not valid JSON: {error}") from None


def _indent(data: bytes) -> str:
    return json.format(data, indent=2).decode()


def _outline(schema: Schema, definitions: dict[str, Schema], depth: int) -> Any:
    """A value of the right shape, to be filled in."""
    schema = definitions.get(schema.get("$ref", "").rpartition("/")[2], {}) | schema
    if "default" in schema:
        return schema["default"]
    if "properties" in schema and depth:
        return {name: _outline(inner, definitions, depth - 1) for name, inner in schema["properties"].items()}
    return _BLANKS.get(str(schema.get("type")))
