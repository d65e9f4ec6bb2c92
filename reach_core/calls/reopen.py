"""The writes by which an operator runs a call again, and with it every ancestor that may have seen its outcome."""

from reach_core.calls.commit import Commit
from reach_core.calls.connection import Connection
from reach_core.calls.stored import Stored, load_one
from reach_core.errors import Conflict
from reach_core.protocol import keys
from reach_core.protocol.codes import CODES, Code
from reach_core.protocol.records import Call
from reach_core.protocol.states import ENDED, State


async def run_again(
    connection: Connection, commit: Commit, stored: Stored, code: Code, by: str, *, edited: bool, from_start: bool
) -> None:
    """Queue the call in a new edition. `code` is that of a retry, a rollback or an approval."""
    await reopen_callers(connection, commit, stored, code, by)
    call = commit.take(stored)
    stopped_for = call.history[-1].code
    _begin_edition(call, changed=edited or from_start or code is Code.ROLLBACK)
    call.is_under_way = False
    if edited:
        call.edits += 1
    if edited or not stopped_for or not CODES[stopped_for].keeps_answers:
        call.retried_in = call.edition
    if code is Code.ROLLBACK:
        call.rolled_back_in = call.edition
    if from_start or code is Code.ROLLBACK:
        call.approved = ""  # it does its work a second time
    if from_start:
        call.restarted_in, call.furthest = call.edition, 0
    if call.changed_in:
        commit.put(keys.call(call.task_id), keys.REDONE, b"1")

    # An alarm that is set keeps its cause from sending a second notice. Should the cause come back now, it must.
    alarms = [keys.budget_alarm(call.account)]
    if stopped_for == Code.BUDGET and call.pool:
        alarms.append(keys.budget_alarm(call.pool.id))
    if stopped_for == Code.MODEL_ACCESS:
        [all_alarms] = await connection.store.read([keys.ALARMS])
        alarms += [alarm for alarm in all_alarms if alarm.startswith(keys.MODEL_ALARM)]
    commit.delete(keys.ALARMS, alarms)
    commit.dispatch(call, code, by=by)


async def reopen_callers(connection: Connection, commit: Commit, stored: Stored, action: str, by: str) -> None:
    """If the call has ended, take its outcome back, and restart every ancestor that may have seen it."""
    is_rollback, call = action == Code.ROLLBACK, stored.call
    reason, has_ended = f"{action} of {call.agent} ({call.message_id})", call.state in ENDED
    while has_ended:
        origin = await _origin(connection, call)
        if not (outcome := origin.outcome):
            raise Conflict(f"call {call.message_id} handed off to work that has not ended: wait, or cancel it")
        commit.take_back_answer(origin, outcome)
        if not call.parent_message_id:
            return
        call = commit.take(await load_one(connection, call.parent_message_id))
        has_ended = call.state in ENDED
        if call.state is State.CANCELLED or (call.state is State.COMPLETED and not is_rollback):
            hint = "" if call.state is State.CANCELLED else ": use rollback"
            raise Conflict(f"its ancestor {call.agent} ({call.message_id}) is {call.state}{hint}")
        _begin_edition(call, changed=is_rollback)
        if has_ended:
            commit.dispatch(call, Code.REOPENED, reason, by)
        elif call.state is State.MANUAL_REVIEW:
            commit.save(call)
        elif call.state is State.DISPATCHED:
            commit.requeue(call)
        else:
            commit.suspend(call, Code.REOPENED, reason, until=0)


async def _origin(connection: Connection, call: Call) -> Stored:
    stored = await load_one(connection, call.message_id)
    while stored.call.predecessor:
        id, stored = stored.call.message_id, await load_one(connection, stored.call.predecessor)
        if stored.call.successor != id or stored.call.state is not State.COMPLETED:
            raise Conflict(f"call {call.message_id} was replaced when {stored.call.message_id} was rolled back")
    return stored


def _begin_edition(call: Call, *, changed: bool) -> None:
    call.edition += 1
    if changed:
        call.changed_in = call.edition
    call.failures = call.deaths = 0
    call.ttl_seconds = None
