"""Deleting a finished task, with everything that was stored for it."""

from reach_core.calls import pools, task_lists
from reach_core.calls.connection import Connection
from reach_core.calls.stored import Stored
from reach_core.protocol import keys
from reach_core.protocol.records import Call
from reach_core.protocol.states import State
from reach_core.storage import Add, AtMost, Change, Delete, Dequeue, Equals, Operation, Unindex, When

_PAGE = 200
_MEMBERS_AT_ONCE = 2000
_FIELDS_BESIDE_ACCOUNT = (keys.CALL, keys.REQUEST, keys.OUTCOME, keys.ERROR, keys.UNREAD, *keys.WAIT_FIELDS)


async def deletion(
    connection: Connection, task_id: str, state: State, first: Stored | None, others: list[Stored]
) -> list[Change]:
    """The changes to apply in turn, stopping if one is refused. `first` is `None` if a deletion was cut short.

    The first call goes first, so that nobody can reopen half a task. The task's index entry goes last, so that the
    next round of retention finds whatever a crash has left.
    """
    pages = [_removal(others[start : start + _PAGE]) for start in range(0, len(others), _PAGE)]
    if not first or keys.UNREAD in first.record:
        pages += await _removal_of_signals(connection, task_id)
    changes = [Change([], operations, []) for operations in pages or [[]]]
    changes[-1].operations.append(Unindex(keys.tasks_in(state), task_id))
    if first:
        changes[0].guards.append(Equals(keys.call(task_id), keys.OUTCOME, first.record[keys.OUTCOME]))
        changes[0].operations += *_removal_of_task(first.call), Add(keys.TOTALS, {state.value: -1})
    return changes


def _removal(calls: list[Stored]) -> list[Operation]:
    operations: list[Operation] = []
    for stored in calls:
        operations += Delete(keys.call(stored.call.message_id)), *_removal_around(stored.call)
    return operations


def _removal_around(call: Call) -> list[Operation]:
    """All that a call has beside its own record."""
    id = call.message_id
    operations: list[Operation] = [Delete(keys.journal(id)), Delete(keys.notes(id))]
    operations += Delete(keys.results(call.task_id, call.agent), (id,)), Unindex(keys.MESSAGES, id)
    operations += Unindex(keys.calls_of(call.task_id), id), Dequeue(keys.job("sweep", id))
    if call.edition:  # an operator's action lifts a TTL, and leaves its job in the queue
        operations.append(Dequeue(keys.job("expire", id)))
    return operations


def _removal_of_task(first: Call) -> list[Operation]:
    id = first.task_id
    operations = [
        *_removal_around(first),
        Delete(keys.stream(id)),
        *_leave_account(first),
        *pools.count_task(first, -1),
    ]
    operations += [Unindex(index, id) for index in task_lists.by_submission(first)]
    if first.key is not None:
        operations.append(Delete(keys.submission(first.called, first.key)))
    if first.not_before or first.session:
        operations.append(Dequeue(keys.job("start", id)))
    if first.session:
        session = keys.session(first.session)
        all_of_it = [Delete(session), Delete(keys.kept_for_session(first.session))]
        operations += Unindex(keys.line(session), first.place_in_line), Add(session, {keys.TASKS: -1})
        operations.append(When([AtMost(session, keys.TASKS, 0)], all_of_it))
    return operations


def _leave_account(first: Call) -> list[Operation]:
    """Delete the first call's record. An account stays for as long as its own task or any that shares it."""
    own, account = keys.call(first.task_id), keys.call(first.account)
    is_unused = Equals(account, keys.CALL, None), AtMost(account, keys.SHARERS, 0)
    close = When(is_unused, [Delete(account), Delete(keys.ALARMS, (keys.budget_alarm(first.account),))])
    if first.shared_account:
        return [Delete(own), Add(account, {keys.SHARERS: -1}), close]
    return [Delete(own, _FIELDS_BESIDE_ACCOUNT), close]


async def _removal_of_signals(connection: Connection, task_id: str) -> list[list[Operation]]:
    key = keys.signals(task_id)
    operations: list[Operation] = [Delete(key), *(Unindex(key, member) for member in await connection.members(key))]
    return [operations[start : start + _MEMBERS_AT_ONCE] for start in range(0, len(operations), _MEMBERS_AT_ONCE)]
