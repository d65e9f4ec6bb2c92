"""What no provider takes in a conversation, mended on the way in and on the way out.

A conversation is sent again with every request, so one message that a server refuses would end it for good.
"""

import json
import re
import secrets
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from reach_core import ChatRequest, Message, ToolCall

_FILE_TYPES = {"image/jpeg", "image/png", "image/gif", "image/webp", "application/pdf"}
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_read_object = msgspec.json.Decoder(dict[str, Any]).decode


def complete_calls(calls: Sequence[ToolCall], request: ChatRequest) -> tuple[ToolCall, ...]:
    """A reply's calls, each with arguments and with an id that no other call of the conversation has."""
    taken = set(request.converted(_call_ids) if calls else ())
    completed = []
    for call in calls:
        call_id = call.id if call.id and call.id not in taken else secrets.token_hex(5)[:9]  # Mistral wants nine
        taken.add(call_id)
        arguments = "{}" if call.arguments.strip() in ("", "null") else call.arguments
        completed.append(ToolCall(id=call_id, name=call.name, arguments=arguments))
    return tuple(completed)


def sendable(messages: Sequence[Message]) -> Iterable[Message]:
    return map(_sendable, messages)


def _call_ids(messages: Sequence[Message]) -> Iterable[str]:
    return (call.id for message in messages for call in message.tool_calls)


def _sendable(message: Message) -> Message:
    """The message with its calls mended, and without a tool's files that no model reads."""
    for call in message.tool_calls:
        if not (_NAME.fullmatch(call.name) and _is_object(call.arguments)):
            return message.model_copy(update={"tool_calls": tuple(map(_mended, message.tool_calls))})
    if message.files and message.role == "tool":
        readable = tuple(file for file in message.files if file.type in _FILE_TYPES)
        notes = [f"({file.name} cannot be shown: it is {file.type}.)" for file in message.files if file not in readable]
        return message.model_copy(update={"files": readable, "text": "\n".join(filter(None, [message.text, *notes]))})
    return message


def _mended(call: ToolCall) -> ToolCall:
    """The call with a name that a tool could have, and with a JSON object for its arguments."""
    name = "".join(letter if _NAME.fullmatch(letter) else "_" for letter in call.name[:64]) or "_"
    arguments = call.arguments if _is_object(call.arguments) else json.dumps({"malformed_arguments": call.arguments})
    return ToolCall(id=call.id, name=name, arguments=arguments)


def _is_object(text: str) -> bool:
    try:
        _read_object(text)
    except (ValueError, RecursionError):
        return False
    return True
