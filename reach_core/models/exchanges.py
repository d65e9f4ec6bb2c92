"""How an exchange lies in a call's journal. The tool loop writes it so, and `reach.exchanges` reads it so.

An *exchange* is one `ctx.complete` with tools, a history or files. A *turn* is one reply in it, with the tools that
the reply calls. Each message is in one entry, and no entry holds what came before it:

- The *opening* holds the prompts and the tools.
- A reply's entry holds that message. Its key begins with the `link` to the entry before it, so a reply is never
  matched after anything but what it answered.
- A tool's entry is an ordinary step or child. Its state names its `place`: which call of which reply it carries out.
"""

from itertools import dropwhile
from typing import Any

from msgspec import Struct
from pydantic import ValidationError
from pydantic_core import to_json

from reach_core.models.adapter import Tool
from reach_core.models.messages import File, Message, ToolCall
from reach_core.protocol.codec import digest, storable
from reach_core.protocol.codes import Code

OPENING = "exchange"
"""The kind of an opening's entry."""
PLACE, SECONDS = "tool", "seconds"
"""In the state of a tool's entry: its place, and for how long its step ran."""
TOO_LONG = "too_long"
"""Set in the state of a reply's entry, if its request did not fit in the model's context."""
REJECTED = "rejected"
"""Set there if the provider refused the request for any other reason."""

_NO_RESULT = "The work was stopped before this tool gave a result. It may or may not have had its effect."
_RAN_UNSEEN = "The tool ran. Its result is left out, since the model's provider refused the request that held it."
_FAILED_UNSEEN = "Error: The details are left out, since the model's provider refused the request that held them."


class GivenTool(Struct, omit_defaults=True):
    """A tool as the model was told of it, and what it stands for."""

    name: str
    description: str
    parameters: dict[str, Any]
    own_name: str
    """The name of the function or the agent, which a provider might not accept."""
    is_agent: bool = False
    payload_argument: str | None = None
    """The one argument that is an agent's payload. `None` if the arguments are the payload's fields."""

    def as_told(self) -> Tool:
        return Tool(name=self.name, description=self.description, parameters=self.parameters)


class Opening(Struct, omit_defaults=True):
    system_prompt: str
    user_prompt: str
    files: list[str]
    """Only their names."""
    tools: list[GivenTool]
    max_tool_result: int
    earlier_messages: int


def link(entry_id: str, value: Any) -> str:
    """Names an opening or a reply. If it is made anew under the same entry, it gets another name."""
    return digest([entry_id, value])[:12]


def place(reply_link: str, position: int) -> str:
    return f"{reply_link}.{position}"


def record_message(message: Message) -> dict[str, Any]:
    return message.model_dump(mode="json", exclude_defaults=True, exclude={"role", "tool_call_id"})


def recall_reply(recorded: dict[str, Any]) -> Message:
    return Message(role="assistant", **recorded)


def recall_result(call: ToolCall, recorded: dict[str, Any]) -> Message:
    return Message(role="tool", tool_call_id=call.id, **recorded)


def result(call: ToolCall, value: Any, limit: int, *, is_error: bool = False) -> Message:
    """What a model is told of a tool's value, which is plain JSON. The files in it are sent as files."""
    files: list[File] = []
    rest = _without_files(value, files)
    text = "\n".join(map(_text, rest)) if files and isinstance(rest, list) else _text(rest)
    if is_error:  # not every protocol has a flag for it
        text = f"Error: {text}"
    return Message(role="tool", tool_call_id=call.id, text=cut(text, limit), files=tuple(files), is_error=is_error)


def failure(call: ToolCall, code: str, reason: str, limit: int) -> Message:
    """What a model is told of a child without a result. An exception's words may hold secrets, so it gets none."""
    if code in (Code.FAILURE, Code.INVALID):
        text = reason
    elif code == Code.DISCARDED:
        text = "A person has denied this call."
    elif code in (Code.CANCELLED, Code.PARENT_ENDED):
        text = _NO_RESULT
    else:
        text = "The tool failed."
    return result(call, text, limit, is_error=True)


def no_result(call: ToolCall) -> Message:
    return Message(role="tool", tool_call_id=call.id, text=f"Error: {_NO_RESULT}", is_error=True)


def without_last_results(messages: list[Message]) -> list[Message]:
    """For an exchange whose last request was refused. Those results were new in it, and may be refused again."""
    kept = list(dropwhile(lambda message: message.role == "tool", reversed(messages)))[::-1]
    last = messages[len(kept) :]
    return kept + [
        each.model_copy(update={"text": _FAILED_UNSEEN if each.is_error else _RAN_UNSEEN, "files": ()}) for each in last
    ]


def cut(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]}\n[The result is cut off here, after {limit:,} of its {len(text):,} characters.]"


def _text(value: Any) -> str:
    return storable(value) if isinstance(value, str) else to_json(value).decode()


def _without_files(value: Any, files: list[File]) -> Any:
    """The value with "[its name]" in place of each image and PDF, which is added to `files`."""
    if file := _as_file(value):
        files.append(file)
        return f"[{file.name}]"
    if isinstance(value, dict):
        return {key: _without_files(item, files) for key, item in value.items()}
    return [_without_files(item, files) for item in value] if isinstance(value, list) else value


def _as_file(value: Any) -> File | None:
    """An image or a PDF, if the value is one as JSON."""
    if not isinstance(value, dict) or value.keys() != File.model_fields.keys():
        return None
    try:
        file = File.model_validate(value)
    except ValidationError:
        return None
    return file if file.type.startswith(("image/", "application/pdf")) else None
