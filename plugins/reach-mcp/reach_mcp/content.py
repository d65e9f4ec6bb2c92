"""An agent's result is JSON, and a tool's is a list of content blocks. This turns each into the other."""

import json
import mimetypes
from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

from mcp import types
from pydantic import ValidationError

from reach_core import File


def to_tool_result(value: Any, *, may_hold_files: bool) -> types.CallToolResult:
    """A `File`, or a list with some, becomes media. Anything else is text, and structured content too."""
    items = value if isinstance(value, list) else [value]
    files = [_as_file(item) if may_hold_files else None for item in items]
    if any(files):
        blocks = [_media(file) if file else _text(item) for item, file in zip(items, files, strict=True)]
        return types.CallToolResult(content=blocks)
    # Older versions of the protocol allow only an object here.
    structured = value if isinstance(value, dict) else {"result": value}
    return types.CallToolResult(content=[_text(value)], structured_content=structured)


def tool_error(message: str) -> types.CallToolResult:
    return types.CallToolResult(content=[_text(message)], is_error=True)


def from_tool_result(result: types.CallToolResult) -> Any:
    """The structured content or the text, if that says it all. Otherwise a list of text, files and other blocks."""
    structured = result.structured_content
    files = [_file_in(block) for block in result.content]
    if not any(files):
        if structured is not None:
            return structured
        if all(isinstance(block, types.TextContent) for block in result.content):
            return text_of(result)
    items = [_from_block(block, file) for block, file in zip(result.content, files, strict=True)]
    if structured is not None and not _repeats_a_file(structured, files):
        items.append(structured)
    return items


def text_of(result: types.CallToolResult) -> str:
    return "\n".join(block.text for block in result.content if isinstance(block, types.TextContent))


def _text(value: Any) -> types.TextContent:
    return types.TextContent(text=value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _as_file(value: Any) -> File | None:
    """A result is read as plain JSON, so a file is known by its fields."""
    if isinstance(value, dict) and value.keys() == File.model_fields.keys() and "/" in str(value["type"]):
        with suppress(ValidationError):
            return File.model_validate_json(json.dumps(value))
    return None


def _media(file: File) -> types.ContentBlock:
    data = b64encode(file.content).decode()
    if file.type.startswith("image/"):
        return types.ImageContent(data=data, mime_type=file.type)
    if file.type.startswith("audio/"):
        return types.AudioContent(data=data, mime_type=file.type)
    resource = types.BlobResourceContents(uri=f"reach:///{quote(file.name)}", mime_type=file.type, blob=data)
    return types.EmbeddedResource(resource=resource)


def _file_in(block: types.ContentBlock) -> File | None:
    """The image or PDF that the block holds, if any."""
    match block:
        case types.ImageContent(data=data, mime_type=kind):
            return File(content=b64decode(data), name="image" + (mimetypes.guess_extension(kind) or ""), type=kind)
        case types.EmbeddedResource(resource=types.BlobResourceContents(blob=data, mime_type=str(kind), uri=uri)):
            if kind == "application/pdf" or kind.startswith("image/"):
                return File(content=b64decode(data), name=unquote(uri.rpartition("/")[2]), type=kind)
    return None


def _repeats_a_file(structured: Any, files: list[File | None]) -> bool:
    """Some servers copy their blocks into the structured content, where a model would read an image as base64."""
    text = json.dumps(structured)
    return any(b64encode(file.content).decode() in text for file in files if file and file.content)


def _from_block(block: types.ContentBlock, file: File | None) -> Any:
    if file:
        return file.model_dump(mode="json")
    if isinstance(block, types.TextContent):
        return block.text
    return block.model_dump(mode="json", by_alias=True, exclude_none=True)
