"""The messages of a conversation with a model, in a form that belongs to no provider."""

import mimetypes
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, Self, overload

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    RootModel,
    ValidationInfo,
    field_validator,
    model_validator,
)

_SIGNATURES = {
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/png": re.compile(rb"\x89PNG\r\n"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    "application/pdf": re.compile(rb"%PDF-"),
}
"""The types of file that models read, and how each begins."""


class File(BaseModel):
    """An image or a PDF. `File(path)` reads it at once, so it travels as content, and decoding opens nothing."""

    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_bytes="base64", val_json_bytes="base64")

    content: bytes = Field(repr=False)
    name: str
    type: str
    """A media type, such as "image/png"."""

    def __init__(self, path: str | os.PathLike[str] | None = None, /, **fields: Any) -> None:
        if path is not None:
            path = Path(path)
            kind = mimetypes.guess_type(path, strict=False)[0] or "application/octet-stream"
            fields = {"content": path.read_bytes(), "name": path.name, "type": kind} | fields
        super().__init__(**fields)

    @field_validator("type")
    @classmethod
    def _as_the_content_shows(cls, stated: str, info: ValidationInfo) -> str:
        """A download is often misnamed, and providers refuse a JPEG that is said to be a PNG."""
        content = info.data.get("content", b"")
        return next((kind for kind, signature in _SIGNATURES.items() if signature.match(content)), stated)


class ToolCall(BaseModel):
    """A model's request to run a tool."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    id: str
    name: str
    arguments: str
    """JSON text as the model wrote it, so it may be malformed."""


class Message(BaseModel):
    # Unknown keys are refused, or a provider's {"role": "user", "content": "..."} would pass for an empty message.
    model_config = ConfigDict(frozen=True, defer_build=True, extra="forbid")

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    files: tuple[File, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    """What an assistant's message asks for."""
    tool_call_id: str = ""
    """The call that a tool's message answers."""
    is_error: bool = False
    """Whether a tool's message tells of a failure."""
    native: dict[str, Any] = Field(default_factory=dict)
    """What the adapter must send back with an assistant's message, such as reasoning and signatures, by protocol."""


class History(RootModel[list[Message]]):
    """The messages of a conversation, which `ctx.complete` reads and appends to. As JSON it is a list.

    Every tool call in it is followed by its result, since providers refuse a conversation in which one is not.
    """

    model_config = ConfigDict(defer_build=True)

    root: list[Message] = []
    _digest: str = PrivateAttr("")
    _digested: int = PrivateAttr(0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        _check_results(self.root)
        return self

    def extend(self, messages: Iterable[Message]) -> None:
        """Add these, or raise `ValueError` and add none if a tool call among them lacks its result."""
        self.root += History(list(messages)).root

    def digest(self) -> str:
        """A fingerprint of the messages. Each is read for it only once."""
        for message in self.root[self._digested :]:
            self._digest = sha256((self._digest + message.model_dump_json()).encode()).hexdigest()
        self._digested = len(self.root)
        return self._digest

    def __len__(self) -> int:
        return len(self.root)

    def __iter__(self) -> Iterator[Message]:  # type: ignore[override]
        return iter(self.root)

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...
    def __getitem__(self, index: int | slice) -> Message | list[Message]:
        return self.root[index]

    def __eq__(self, other: object) -> bool:
        return self.root == (other.root if isinstance(other, History) else other)


def _check_results(messages: Sequence[Message]) -> None:
    unanswered: list[str] = []
    for message in messages:
        if message.role == "tool":
            if message.tool_call_id not in unanswered:
                raise ValueError(f"the tool result {message.tool_call_id!r} does not follow a call with that id")
            unanswered.remove(message.tool_call_id)
        elif unanswered:
            break
        elif message.tool_calls and message.role != "assistant":
            raise ValueError("only an assistant's message can call tools")
        else:
            unanswered = [call.id for call in message.tool_calls]
    if unanswered:
        raise ValueError(f"the tool call {unanswered[0]!r} is not followed by its result")
