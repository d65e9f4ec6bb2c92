"""The `command` of a table, and how a payload fills it. Every value of a payload is used, or the payload is refused."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic_core import to_json

from reach_core import UsageError
from reach_core.extend import suggest
from reach_gateway.interpreters import words_run_as_code

Part = str | list[str] | dict[str, str]
"""An argument; a group of arguments that is left out if its fields have no value; or switches, by their keys."""

_FIELD = re.compile(r"\{(?P<text>\{[^\W\d]\w*\})\}|\{(?P<field>[^\W\d]\w*)\}")
"""`{{name}}`, which stands for the text `{name}`, or a field. Any other brace is text."""


class Template:
    def __init__(self, parts: Sequence[Part], ignored_keys: Sequence[str]) -> None:
        if not parts or not isinstance(parts[0], str) or _fields_in([parts[0]]):
            raise UsageError("a command begins with its program, which cannot come from the payload")
        for part in parts:
            if isinstance(part, list) and not _fields_in(part):
                raise UsageError(f'the group {part} has no {{field}}: write a switch as {{ verbose = "--verbose" }}')
            if isinstance(part, dict) and _fields_in(part.values()):
                raise UsageError(f'a switch takes no value: write {part} as a group, such as ["--limit", "{{limit}}"]')
        self.program = parts[0]
        self._parts = parts
        self._ignored_keys = ignored_keys
        self._required = _fields_in(part for part in parts if isinstance(part, str))
        words = [word for part in parts for word in _words_of(part)]
        self._switches = [key for part in parts if isinstance(part, dict) for key in part]
        # The required ones first, since a proxy gives its positional arguments in this order.
        self.fields = list(dict.fromkeys([*self._required, *_fields_in(words), *self._switches]))
        _refuse_fields_in_code(words)

    def __str__(self) -> str:
        return " ".join(shlex.quote(part) if isinstance(part, str) else str(part) for part in self._parts)

    def schema(self) -> dict[str, Any]:
        schema: dict[str, Any] = {
            "properties": {key: {} for key in (*self.fields, *self._ignored_keys)},
            "required": self._required,
            "additionalProperties": False,
        }
        if len(self._required) > 1:
            schema["type"] = "object"
        return schema

    def fill(self, payload: Any) -> list[str]:
        """Return the command's arguments. Raises `ValueError` if the payload does not fit."""
        values = self._values(payload) if self.fields else {}
        words = [word for part in self._parts for word in _words_to_use(part, values)]
        used = {*_fields_in(words), *self._switches}
        for group in (part for part in self._parts if isinstance(part, list)):
            fields = _fields_in(group)
            if any(field in values and field not in used for field in fields):
                raise ValueError(f"it should have a value for all of {', '.join(fields)}, or for none")
        arguments = []
        for position, word in enumerate(words):
            # One pass, so that braces in a value are never read as a field.
            argument = _FIELD.sub(lambda found: found["text"] or _as_text(values[found["field"]]), word)
            if "\0" in argument:
                raise ValueError("an argument cannot hold a NUL character")
            if argument.startswith("-") and not word.startswith("-") and "--" not in words[:position]:
                raise ValueError(
                    f"{word} begins with '-', and would be read as an option; "
                    f'the command can allow that with "--" before it, or as "--option={word}"'
                )
            arguments.append(argument)
        return arguments

    def _values(self, payload: Any) -> dict[str, Any]:
        """The payload's values by field. A null counts as no value."""
        if not isinstance(payload, dict):
            payload = self._as_object(payload)
        if unknown := [key for key in payload if key not in self.fields and key not in self._ignored_keys]:
            raise ValueError(
                f"the command has no field for {', '.join(map(repr, unknown))}{suggest(unknown[0], self.fields)}: "
                f"it takes {', '.join(self.fields)}; list a key under ignore_keys to leave it out"
            )
        values = {field: payload[field] for field in self.fields if payload.get(field) is not None}
        if missing := [field for field in self._required if field not in values]:
            raise ValueError(f"it should be an object with a value for {', '.join(missing)}, which the command uses")
        return values

    def _as_object(self, payload: Any) -> dict[str, Any]:
        if payload is None:
            return {}
        candidates = self._required or self.fields
        if len(candidates) > 1:
            raise ValueError(f"it should be an object with a value for {', '.join(candidates)}, which the command uses")
        # The last line break of another command's output is no part of the value.
        return {candidates[0]: payload.rstrip("\r\n") if isinstance(payload, str) else payload}


def _words_of(part: Part) -> list[str]:
    if isinstance(part, str):
        return [part]
    return list(part.values()) if isinstance(part, dict) else part


def _words_to_use(part: Part, values: dict[str, Any]) -> list[str]:
    if isinstance(part, dict):
        for key in part:
            if not isinstance(values.get(key, False), bool):
                raise ValueError(f"{key} is a switch, and should be true or false")
        return [switch for key, switch in part.items() if values.get(key)]
    words = _words_of(part)
    return words if all(field in values for field in _fields_in(words)) else []


def _fields_in(words: Iterable[str]) -> list[str]:
    found = (match["field"] for word in words for match in _FIELD.finditer(word))
    return list(dict.fromkeys(field for field in found if field))


def _as_text(value: Any) -> str:
    if isinstance(value, bytes):
        return os.fsdecode(value)  # which starting the process undoes
    return value if isinstance(value, str) else to_json(value, bytes_mode="base64").decode()


def _refuse_fields_in_code(words: list[str]) -> None:
    for program, code, advice in words_run_as_code(words):
        if fields := _fields_in([code]):
            field = "{" + fields[0] + "}"
            raise UsageError(f"{program} would run {field} as code: {advice}, or write {{{field}}} for the text")
