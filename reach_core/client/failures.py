"""Which call to retry in a task that has failed."""

from reach_core.calls.connection import Connection
from reach_core.calls.stored import Stored, load
from reach_core.protocol import keys
from reach_core.protocol.codes import Code
from reach_core.protocol.records import Call
from reach_core.protocol.states import State


async def calls_to_retry(connection: Connection, first: Stored) -> tuple[Call, Call] | None:
    """The call where the task's failure began, and the one whose retry can mend the task.

    They are the same unless several calls have failed, since the parent of one that is retried would fail again at the
    next. There are none if the task has not failed, or has failed because a person discarded one of its calls.
    """
    outcome = first.outcome
    if not outcome or outcome.state is not State.FAILED:
        return None
    later = (
        await load(connection, await connection.members(keys.calls_of(first.call.task_id))) if first.later_calls else []
    )
    failed = {stored.call.message_id: stored.call for stored in (first, *later) if stored.call.state is State.FAILED}
    cause, last = failed.get(outcome.failure().message_id or ""), failed.get(outcome.message_id)
    if not cause or not last or cause.history[-1].code == Code.CHILD_FAILED:  # a child that was discarded
        return None
    causes = [call for call in failed.values() if call.history[-1].code != Code.CHILD_FAILED]
    return cause, last if len(causes) > 1 else cause
