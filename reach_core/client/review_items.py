"""A call that waits for a person, as lists show it."""

from collections.abc import Sequence

from msgspec import Struct

from reach_core.calls.connection import Connection
from reach_core.calls.stored import Stored
from reach_core.config import Lane
from reach_core.protocol import keys
from reach_core.protocol.codec import ANY
from reach_core.protocol.codes import CODES
from reach_core.protocol.envelope import payload_of
from reach_core.protocol.records import PERSON, Call
from reach_core.protocol.states import State


class ReviewItem(Struct, kw_only=True):
    """A call that waits for a person. For a question, `agent` is the asker and `reason` is the question."""

    message_id: str
    task_id: str
    agent: str
    code: str
    reason: str
    lane: Lane
    since: float
    edition: int
    """Pass this to an action to have it refused if someone else has retried the call meanwhile."""


async def read_items(connection: Connection, calls: Sequence[Stored]) -> list[ReviewItem]:
    parked = [stored.call for stored in calls if stored.call.state is State.MANUAL_REVIEW]
    asked = [call.message_id for call in parked if call.agent == PERSON]
    requests = dict(
        zip(asked, await connection.store.pick([(keys.call(id), keys.REQUEST) for id in asked]), strict=True)
    )
    return [
        ReviewItem(
            message_id=call.message_id,
            task_id=call.task_id,
            agent=(request and call.caller) or call.agent,
            code=call.history[-1].code,
            reason=ANY.decode(payload_of(request), "the question") if request else call.history[-1].reason,
            lane=call.lane,
            since=call.history[-1].at,
            edition=call.edition,
        )
        for call in parked
        for request in [requests.get(call.message_id)]
    ]


def failed_item(cause: Call, to_retry: Call) -> ReviewItem:
    failure = cause.history[-1]
    return ReviewItem(
        message_id=to_retry.message_id,
        task_id=to_retry.task_id,
        agent=to_retry.agent,
        code=failure.code,
        reason=failure.reason,
        lane=to_retry.lane,
        since=failure.at,
        edition=to_retry.edition,
    )


def matches(item: ReviewItem, reason: str | None) -> bool:
    """A code means that code alone, though other calls' reasons may have the word in them."""
    if reason in CODES:
        return item.code == reason
    return (reason or "").casefold() in item.reason.casefold()
