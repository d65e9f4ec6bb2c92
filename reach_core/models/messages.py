"""The messages of a conversation with a model, in a form that belongs to no provider."""

import mimetypes
import os
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict


class File(BaseModel):
    """An image or a PDF. `File(path)` reads it at once, so it travels as content, and decoding opens nothing."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    content: bytes
    name: str
    type: str
    """A media type, such as "image/png"."""

    def __init__(self, path: str | os.PathLike[str] | None = None, /, **fields: Any) -> None:
        if path is not None:
            path = Path(path)
            found = {"content": path.read_bytes(), "name": path.name, "type": mimetypes.guess_type(path)[0]}
            fields = found | fields
        super().__init__(**fields)


class ToolCall(BaseModel):
    """A model's request to run a tool."""

    model_config = ConfigDict(frozen=True)

    id: str
    name: str
    arguments: str
    """JSON text as the model wrote it, so it may be malformed."""


class Message(BaseModel):
    model_config = ConfigDict(frozen=True)

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    files: tuple[File, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    """What an assistant's message asks for."""
    tool_call_id: str = ""
    """The call that a tool's message answers."""
    is_error: bool = False
    """Whether a tool's message tells of a failure."""
    native: dict[str, Any] = {}
    """What the adapter must send back with an assistant's message, such as reasoning and signatures, by protocol."""
