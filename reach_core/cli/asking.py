"""Putting a call in review to the person at the keyboard: an approval, a question, or a failure."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from reach_core.cli import exits
from reach_core.cli.keyboard import Keyboard
from reach_core.cli.output import say, to_json
from reach_core.cli.payloads import Intake
from reach_core.client.reach import Reach
from reach_core.client.trace import CallDetail
from reach_core.errors import Conflict, StoreUnavailable, UsageError
from reach_core.protocol.codec import ANY
from reach_core.protocol.codes import Code
from reach_core.protocol.records import Call
from reach_core.protocol.states import State

_LOOK_EVERY = 0.5
_YES_OR_NO = {"y": True, "yes": True, "n": False, "no": False}


async def settle(reach: Reach, keyboard: Keyboard, message_id: str) -> None:
    """Return once the call has left review, whoever has seen to that. Raises `EOFError` if the person leaves."""
    while (detail := await reach.call(message_id)).call.state is State.MANUAL_REVIEW:
        deciding = asyncio.create_task(_decide(reach, keyboard, detail))
        try:
            while not deciding.done() and await _still_waits(reach, detail.call):
                await asyncio.wait([deciding], timeout=_LOOK_EVERY)
            if deciding.done():
                act = deciding.result()
                await act()
                return
            say("\nThat no longer waits for you.")
        except (Conflict, UsageError) as error:
            say(exits.explain(error))
        finally:
            deciding.cancel()


async def _still_waits(reach: Reach, asked: Call) -> bool:
    with suppress(StoreUnavailable):
        return (await reach.call(asked.message_id)).call.history == asked.history
    return True


async def _decide(reach: Reach, keyboard: Keyboard, detail: CallDetail) -> Callable[[], Awaitable[None]]:
    """Ask, and return the action. It holds only for the edition that was shown, and so for that very input."""
    call, review = detail.call, reach.review
    move, payload = call.history[-1], payload_of(detail)
    arguments: tuple[Any, ...] = ()
    action: Callable[..., Awaitable[None]]
    if move.code == Code.QUESTION:
        say(f"{call.caller} asks: {payload}")
        action, arguments = review.complete, (await _answer(reach, keyboard, call.answer_schema or {}),)
    elif move.code == Code.APPROVAL:
        say(f"{move.reason}:\n{_spelled_out(payload)}")
        action = review.approve if await _agrees(keyboard, "Approve?") else review.discard
    else:
        say(f"{call.agent} has stopped: {move.reason}\n  reach show {call.message_id}")
        action = review.retry if await _agrees(keyboard, "Try again?") else review.discard
    return partial(action, call.message_id, *arguments, edition=call.edition)


def payload_of(detail: CallDetail) -> Any:
    return ANY.decode(bytes(detail.request.payload), "the payload")


async def _agrees(keyboard: Keyboard, question: str) -> bool:
    """There is no default, so a stray Enter decides nothing."""
    while True:
        if (word := (await keyboard.answer(f"{question} [y/n] ")).strip().lower()) in _YES_OR_NO:
            return _YES_OR_NO[word]


async def _answer(reach: Reach, keyboard: Keyboard, schema: dict[str, Any]) -> Any:
    if schema.get("type") == "boolean":
        return await _agrees(keyboard, "Answer")
    if "enum" in schema:
        say(f"One of: {', '.join(map(str, schema['enum']))}")
    elif schema.get("type", "string") != "string":
        say(f"As JSON that fits {to_json(schema, indent=0)}")
    while not (text := await keyboard.answer("Answer: ")).strip():
        pass
    return Intake("this question", None, schema, reach.config.limits).from_text(text)


def _spelled_out(payload: Any) -> str:
    """As JSON, with an escape for each character that would not be seen: a person approves all that is there."""
    text = to_json(payload)
    return "".join(each if each.isprintable() or each == "\n" else json.dumps(each)[1:-1] for each in text)
