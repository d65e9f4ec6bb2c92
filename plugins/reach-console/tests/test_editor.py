import json
from datetime import date
from typing import Any, Literal

import pytest
from msgspec import UNSET
from pydantic import BaseModel, TypeAdapter
from reach_console.editor import Editor

from reach_core import InvalidPayload


class Node(BaseModel):
    name: str
    weight: float = 1
    due: date | None = None
    kind: Literal["a", 1] = "a"
    tags: list[str] = []
    next: "Node | None" = None
    more: Any = None


SCHEMA = TypeAdapter(Node).json_schema()


def edited(value, **typed):
    shown = Editor.of(SCHEMA, json.dumps(value).encode())
    return Editor(SCHEMA, shown.format, shown.original, shown.texts | {f"value/{k}": v for k, v in typed.items()})


@pytest.mark.parametrize(
    "rest",
    [
        {"name": "", "due": None, "kind": 1, "tags": [], "more": None},
        {"name": "a\r\nb\0", "tags": ["two\nlines", " "], "next": {"name": "b"}},
        {"name": 5, "due": "", "kind": "neither", "more": 2**70},
    ],
)
async def test_fields_that_nobody_touched_keep_their_values(rest):
    assert await edited(rest | {"weight": 2}, weight="7.5").read(None) == rest | {"weight": 7.5}


async def test_an_emptied_field_is_empty_text_null_or_left_out():
    editor = edited({"name": "a", "weight": 2, "due": "2027-01-02", "tags": ["x"]}, name="", weight="", due="", tags="")
    assert await editor.read(None) == {"name": "", "due": None, "tags": []}
    assert await Editor.of(SCHEMA).read(None) is UNSET


@pytest.mark.parametrize("text", ["true", "1,5", '"1"', "NaN", "one"])
async def test_a_number_field_takes_only_numbers(text):
    with pytest.raises(InvalidPayload, match="weight takes a number"):
        await edited({"name": "a"}, weight=text).read(None)


async def test_no_key_or_text_is_dropped_for_want_of_a_field():
    editor = Editor.of(SCHEMA, b'{"name": "a", "nmae": "b"}')
    assert editor.format == "json" and await editor.read(None) == {"name": "a", "nmae": "b"}
    with pytest.raises(InvalidPayload, match="other keys"):
        editor.switched()
    with pytest.raises(InvalidPayload, match="fields have changed"):
        await edited({"name": "a"}, removed="typed before a deployment").read(None)
