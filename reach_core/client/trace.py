"""What happened in a task, and in one of its calls."""

from typing import Any

from msgspec import Struct, structs, to_builtins

from reach_core.calls.connection import Connection
from reach_core.calls.stored import load_one
from reach_core.errors import NotFound
from reach_core.protocol import keys
from reach_core.protocol.envelope import Envelope, read_envelope
from reach_core.protocol.records import Action, Call, ModelAttempt, Remark, Traceback, read_note
from reach_core.protocol.states import State
from reach_core.protocol.usage import Usage

_SHOWN = (
    "message_id task_id parent_message_id predecessor successor agent called version lane state attempts created_at "
    "queue_time own_time model_time wait_time usage history"
)


class Trace(Struct, kw_only=True):
    """A task's calls in time order, without their payloads. Why a call is in its state is in `history[-1]`."""

    task_id: str
    state: State
    usage: Usage
    calls: list[Call]

    def as_json(self) -> dict[str, Any]:
        """Plain data, as `reach trace --json` prints it."""
        names = _SHOWN.split()
        calls = [{name: getattr(call, name) for name in names} for call in self.calls]
        plain: dict[str, Any] = to_builtins(structs.asdict(self) | {"calls": calls})
        return plain


class CallDetail(Struct, kw_only=True):
    """One call, opened. `reply` is its response or its error, once it has one."""

    call: Call
    request: Envelope
    reply: Envelope | None
    model_attempts: list[ModelAttempt]
    actions: list[Action]
    tracebacks: list[Traceback]
    remarks: list[Remark]


async def read_detail(connection: Connection, message_id: str) -> CallDetail:
    call, key = (await load_one(connection, message_id)).call, keys.call(message_id)
    places = [(key, keys.REQUEST), (key, keys.ERROR), (keys.results(call.task_id, call.agent), message_id)]
    request, error, response = [raw and read_envelope(raw) for raw in await connection.store.pick(places)]
    [record] = await connection.store.read([keys.notes(message_id)])
    notes = [read_note(record[id]) for id in sorted(record)]
    if not request:
        raise NotFound(f"call {message_id} has just been deleted")
    return CallDetail(
        call=call,
        request=request,
        reply=response or error or None,
        model_attempts=[note for note in notes if isinstance(note, ModelAttempt)],
        actions=[note for note in notes if isinstance(note, Action)],
        tracebacks=[note for note in notes if isinstance(note, Traceback)],
        remarks=[note for note in notes if isinstance(note, Remark)],
    )
