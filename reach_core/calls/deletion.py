"""Deleting a finished task, with everything that was stored for it."""

from reach_core.calls.stored import Stored
from reach_core.protocol import keys
from reach_core.protocol.states import State
from reach_core.storage import Add, Change, Delete, Dequeue, Equals, Operation, Unindex

_PAGE = 200


def deletion(task_id: str, state: State, first: Stored | None, others: list[Stored]) -> list[Change]:
    """The changes to apply in turn, stopping if one is refused. `first` is `None` if a deletion was cut short.

    The first call goes first, so that nobody can reopen half a task. The task's index entry goes last, so that the
    next round of retention finds whatever a crash has left.
    """
    pages = [_removal(others[start : start + _PAGE]) for start in range(0, len(others), _PAGE)]
    changes = [Change([], operations, []) for operations in pages or [[]]]
    changes[-1].operations.append(Unindex(keys.tasks_in(state), task_id))
    if first:
        call, change = first.call, changes[0]
        change.guards.append(Equals(keys.call(task_id), keys.OUTCOME, first.record[keys.OUTCOME]))
        change.operations += _removal([first])
        change.operations += Unindex(keys.tasks_of(call.called), task_id), Add(keys.TOTALS, {state.value: -1})
        change.operations.append(Delete(keys.ALARMS, (keys.budget_alarm(task_id),)))
        if call.key is not None:
            change.operations.append(Delete(keys.submission(call.called, call.key)))
    return changes


def _removal(calls: list[Stored]) -> list[Operation]:
    operations: list[Operation] = []
    for stored in calls:
        call, id = stored.call, stored.call.message_id
        operations += map(Delete, (keys.call(id), keys.journal(id), keys.notes(id)))
        operations += Delete(keys.results(call.task_id, call.agent), (id,)), Unindex(keys.MESSAGES, id)
        operations += Unindex(keys.calls_of(call.task_id), id), Dequeue(keys.job("sweep", id))
        if call.edition:  # an operator's action lifts a TTL, and leaves its job in the queue
            operations.append(Dequeue(keys.job("expire", id)))
    return operations
