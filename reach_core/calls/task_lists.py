"""The indexes that list tasks.

A finished task is listed under its state. An unfinished one is listed under the state in which its call was last
released, since a claim writes nothing. `client/listing.py` asks the store for the claims.
"""

from reach_core.protocol import keys
from reach_core.protocol.records import OPEN, Call
from reach_core.protocol.states import State
from reach_core.storage import Index, Operation, Unindex

_LISTED_AS = {
    State.CREATED: "created",
    State.DISPATCHED: "dispatched",
    State.SUSPENDED: "suspended",
    State.MANUAL_REVIEW: "suspended",
}
UNFINISHED = {*_LISTED_AS.values(), OPEN}


def by_submission(first: Call) -> list[str]:
    """The indexes that have a task for as long as it is stored: those of its agent, its labels and its session."""
    indexes = [keys.tasks_of(first.called)]
    for name, value in first.labels.items():
        indexes.append(keys.tasks_labelled(name, value))
    return [*indexes, keys.tasks_of_session(first.session)] if first.session else indexes


def follow(call: Call) -> list[Operation]:
    """The call has moved. If its state is its task's, and is no ending, list the task under it."""
    name = _LISTED_AS.get(call.state)
    if not name or name == call.listed_as or call.origin != call.task_id:
        return []
    operations = move(call, name)
    call.listed_as = name
    return operations


def move(call: Call, name: str) -> list[Operation]:
    listing = Index(keys.tasks_in(name), call.task_id)
    return [Unindex(keys.tasks_in(call.listed_as), call.task_id), listing] if call.listed_as else [listing]
