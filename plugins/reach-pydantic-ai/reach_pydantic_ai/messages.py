"""Reading Pydantic AI's messages: as JSON that a replay repeats, and as text for the trace."""

from collections.abc import Iterable, Sequence
from typing import Any

from pydantic_ai.messages import (
    BaseToolCallPart,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    RetryFeedbackPart,
    SystemPromptPart,
    TextPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_core import to_json


def as_json(value: object) -> bytes:
    """An object without a JSON form stands as its class's name, since its `repr` may differ from run to run."""
    return to_json(value, bytes_mode="base64", fallback=lambda unknown: type(unknown).__name__)


def conversation(messages: Sequence[ModelMessage]) -> bytes:
    """What was said, without what a replay may make anew: times, ids, and system prompts, which often hold the date."""
    parts = [part for message in messages for part in message.parts if not isinstance(part, SystemPromptPart)]
    return as_json([(part.part_kind, _content(part)) for part in parts])


def system_prompt(messages: Sequence[ModelMessage]) -> str:
    requests = [message for message in messages if isinstance(message, ModelRequest)]
    texts = [part.content for request in requests for part in request.parts if isinstance(part, SystemPromptPart)]
    instructions = requests[-1].instructions if requests else None
    return _paragraphs([*texts, instructions or ""])


def latest_prompt(messages: Sequence[ModelMessage]) -> str:
    """Only what the request adds to the conversation, so that a trace holds each message once."""
    return _paragraphs(_prompt_text(part) for part in messages[-1].parts)


def text_size(messages: Sequence[ModelMessage]) -> int:
    """The bytes of all the text that a request sends."""
    asked = [_prompt_text(part) for message in messages for part in message.parts]
    replied = [reply_text(message) for message in messages if isinstance(message, ModelResponse)]
    return sum(len(text.encode(errors="replace")) for text in (system_prompt(messages), *asked, *replied))


def reply_text(response: ModelResponse) -> str:
    texts = [part.content for part in response.parts if isinstance(part, TextPart)]
    return _paragraphs([*texts, *(f"{call.tool_name}({call.args_as_json_str()})" for call in response.tool_calls)])


def rejects_last_text(messages: Sequence[ModelMessage]) -> bool:
    """Whether the latest request tells the model that its text was no valid output."""
    return any(isinstance(part, RetryFeedbackPart) for part in messages[-1].parts)


def _content(part: Any) -> object:
    if isinstance(part, BaseToolCallPart):
        return part.tool_name, part.args
    return getattr(part, "content", None)


def _prompt_text(part: object) -> str:
    if isinstance(part, UserPromptPart):
        items = [part.content] if isinstance(part.content, str) else part.content
        return _paragraphs(item if isinstance(item, str) else f"[{type(item).__name__}]" for item in items)
    if isinstance(part, ToolReturnPart):
        return f"{part.tool_name}: {part.model_response_str()}"
    return ""


def _paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(text for text in texts if text)
