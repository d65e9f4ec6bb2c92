"""Writing a payload, a result, an answer or a signal: in fields, as JSON, or in a file.

A form carries the value that it started from, so a field that nobody touched keeps its value exactly.
"""

import codecs
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any, Literal

from fastapi import UploadFile
from msgspec import UNSET, json
from pydantic import BaseModel

from reach_console import values
from reach_console.fields import Field, Schema, fields_of
from reach_core import InvalidPayload
from reach_core.cli import Intake

Format = Literal["fields", "json", "file"]


class EditorForm(BaseModel):
    """What an editor sends beside its fields."""

    format: Format = "file"
    original: str = ""
    file: UploadFile | None = None
    switch: bool = False
    """Asks for the same value in the other format, and for nothing to be done with it."""


class Editor:
    def __init__(self, schema: Schema, format: Format, original: str = "", typed: Mapping[str, str] = {}) -> None:
        """`original` is JSON, or empty for a new value. `typed` has what a person wrote, by the field's name."""
        self.schema, self.format, self.original = schema, format, original
        self._value = values.parse(original, "the original") if original else UNSET
        self.fields = fields_of(schema, self._value) if format == "fields" else [Field()] if format == "json" else []
        self.texts = {field.name: typed.get(field.name, field.text) for field in self.fields}
        self.strays = {name: text for name, text in typed.items() if name not in self.texts}
        """Text for fields that the schema has lost since the form was shown."""

    @classmethod
    def of(cls, schema: Schema, data: bytes = b"") -> "Editor":
        """The simplest editor that can hold this JSON."""
        if len(data) > values.EDITABLE:
            return cls(schema, "file")
        with suppress(InvalidPayload):  # nested deeper than the parser goes
            editor = cls(schema, "fields", data.decode())
            if not _is_only_json(editor.fields):
                return editor
        return cls(schema, "json", typed={"value": values.indent(data) if data else ""})

    @property
    def has_fields(self) -> bool:
        """Whether the schema gives more than one box for JSON."""
        return not _is_only_json(fields_of(self.schema, UNSET))

    async def read(self, file: UploadFile | None) -> Any:
        """The value in the file, else in the fields, or `UNSET` if there is none."""
        if file and file.filename:
            return values.parse((await file.read()).removeprefix(codecs.BOM_UTF8), "the file")
        return self._read_fields()

    async def read_new(self, file: UploadFile | None, intake: Intake) -> Any:
        """A new value, checked. An untouched form gives the defaults, if there are any."""
        value = await self.read(file)
        if value is not UNSET:
            return intake.from_json(json.encode(value))
        if any(field.path for field in self.fields):
            return intake.from_json(b"{}")
        intake.from_nothing()
        return None

    def switched(self) -> "Editor":
        value = self._read_fields()
        if self.format == "fields":
            return Editor(self.schema, "json", typed={"value": "" if value is UNSET else values.as_json(value)})
        editor = Editor.of(self.schema, b"" if value is UNSET else json.encode(value))
        if editor.format != "fields":
            raise InvalidPayload("the fields cannot hold this JSON: it has other keys or another type, or is too long")
        return editor

    def _read_fields(self) -> Any:
        if self.strays:
            raise InvalidPayload("the agent's fields have changed since this form was shown")
        holder = {} if self._value is UNSET else {"": deepcopy(self._value)}
        for field in self.fields:
            if (text := self.texts[field.name]) != field.text:
                _put(holder, ("", *field.path), field.read(text))
        return holder.get("", UNSET)


def _put(target: dict[str, Any], path: tuple[str, ...], value: Any) -> None:
    for key in path[:-1]:
        target = target.setdefault(key, {})
    if value is UNSET:
        target.pop(path[-1], None)
    else:
        target[path[-1]] = value


def _is_only_json(fields: list[Field]) -> bool:
    return not fields[0].path and fields[0].kind == "json"
