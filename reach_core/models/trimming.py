"""Keeping a history within `max_history`: how messages are measured, and what is left of a long exchange."""

from collections.abc import Iterable, Sequence

from reach_core.models.messages import Message

_CHARACTERS_PER_FILE, _FILE_BYTES_PER_CHARACTER = 4000, 100
_KEPT_CHARACTERS = 200


def size_of(messages: Iterable[Message]) -> int:
    """In characters, as `max_history` counts them."""
    size = 0
    for message in messages:
        size += len(message.text) + sum(len(call.arguments) for call in message.tool_calls)
        size += sum(_CHARACTERS_PER_FILE + len(file.content) // _FILE_BYTES_PER_CHARACTER for file in message.files)
    return size


def latest_within(exchanges: Sequence[list[Message]], size: int) -> list[Message]:
    """The last exchanges that fit together. One that is too long by itself is shortened, and keeps its tool calls."""
    kept: list[list[Message]] = []
    room = size
    for messages in reversed(exchanges):
        if size_of(messages) > size:
            messages = with_short_results(messages)
        if size_of(messages) > size:
            messages = list(map(_shorten, messages))
        if (room := room - size_of(messages)) < 0:
            break
        kept.append(messages)
    return [message for messages in reversed(kept) for message in messages]


def with_short_results(messages: Iterable[Message]) -> list[Message]:
    return [_shorten(message) if message.role == "tool" else message for message in messages]


def _shorten(message: Message) -> Message:
    if len(message.text) <= _KEPT_CHARACTERS and not message.files:
        return message
    what = "result" if message.role == "tool" else "message"
    text = f"{message.text[:_KEPT_CHARACTERS]}\n[The rest of this earlier {what} is left out.]"
    return message.model_copy(update={"text": text, "files": (), "native": {}})  # `native` may repeat the whole text
