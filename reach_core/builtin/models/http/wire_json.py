"""A provider's JSON, read so that no number loses a digit.

Some protocols send a tool's arguments as an object inside the reply. They have to become text again for the tool, and
19.90 or 12345678901234567.89 must then still be what the model wrote.
"""

import json
from typing import Any

from reach_core.builtin.models.output.faithful import WrittenFloat


def _read_float(spelling: str) -> float:
    number = float(spelling)
    return number if repr(number) == spelling else WrittenFloat(spelling)


_decoder = json.JSONDecoder(parse_float=_read_float)


def read_body(body: bytes | str) -> Any:
    """The JSON in a reply or an event, or its text if it is not JSON. JSON is UTF-8, whatever a header says."""
    text = body if isinstance(body, str) else body.decode("utf-8-sig", errors="replace")
    try:
        return _decoder.decode(text)
    except (ValueError, RecursionError):
        return text


def arguments_text(arguments: object) -> str:
    """For `ToolCall.arguments`: the text that the model wrote, whether the server has sent that or the object."""
    if arguments is None:
        return ""
    return arguments if isinstance(arguments, str) else _as_written(arguments)


def _as_written(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_written(key)}: {_as_written(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_written, value)) + "]"
    return repr(value) if isinstance(value, WrittenFloat) else json.dumps(value, ensure_ascii=False)
