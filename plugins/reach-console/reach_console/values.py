"""Payloads and results as text.

JSON is only ever parsed here, on the server, where an integer keeps all its digits.
"""

import unicodedata
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Raw, json
from pydantic_core import from_json

from reach_core import InvalidPayload

EDITABLE = 256 * 1024
_SHOWN = 20_000


@dataclass
class Excerpt:
    text: str
    format: Literal["text", "json"]
    is_cut: bool


def excerpt(value: object) -> Excerpt:
    """The start of a text, or of any other value as JSON. A JSON string is shown as the text that it holds."""
    if not isinstance(value, str):
        data = bytes(value) if isinstance(value, Raw) else json.encode(value)
        if not data.startswith(b'"'):
            text = indent(data) if len(data) <= EDITABLE else data[:EDITABLE].decode(errors="ignore")
            return Excerpt(text[:_SHOWN], "json", len(text) > _SHOWN)
        value = json.decode(data, type=str)
    return Excerpt(value[:_SHOWN], "text", len(value) > _SHOWN)


def revealed(text: str) -> str:
    """With an escape in place of each character that is invisible, or that changes the order of those around it."""
    return "".join(ascii(each)[1:-1] if unicodedata.category(each) == "Cf" else each for each in text)


def parse(text: str | bytes, what: str) -> Any:
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise InvalidPayload(f"{what} is not valid JSON: {error}") from None


def as_json(value: object) -> str:
    return indent(json.encode(value))


def indent(data: bytes) -> str:
    return json.format(data, indent=2).decode()
