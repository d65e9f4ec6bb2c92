"""A question that is asked again, because the agent's own validators turned the last answer down."""

from collections.abc import Sequence

from msgspec import json

from reach_core import Call, CallDetail, Reach, State

_COMPLAINT = "\n\n(the last answer "
"""How the engine begins what it adds to such a question."""


async def refused_answer(reach: Reach, detail: CallDetail, siblings: Sequence[Call]) -> bytes:
    """The JSON of the answer that was turned down, or nothing if this question is asked for the first time."""
    question, complaint, _ = _text(detail).partition(_COMPLAINT)
    if not complaint:
        return b""
    call = detail.call
    answered = [each for each in siblings if each.state is State.COMPLETED and each.answer_schema == call.answer_schema]
    for each in sorted(answered, key=lambda each: each.history[-1].at, reverse=True):
        earlier = await reach.call(each.message_id)
        if earlier.reply and _text(earlier).partition(_COMPLAINT)[0] == question:
            return bytes(earlier.reply.payload)
    return b""


def _text(detail: CallDetail) -> str:
    return json.decode(detail.request.payload, type=str)
