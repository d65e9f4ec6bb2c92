"""Reading a task's stream.

Events are numbered from 1, and an event's id is its number. The last one, `end`, is not stored: it is made from the
task's outcome. Its id is that of the event before it with a suffix, since a task that is reopened goes on counting.
"""

import re
from collections.abc import AsyncIterator

from reach_core.calls.runtime import Runtime
from reach_core.calls.stored import load_one
from reach_core.errors import NotFound, UsageError
from reach_core.protocol import keys
from reach_core.protocol.codec import ANY
from reach_core.protocol.ids import first_id_at
from reach_core.protocol.stream import StreamEvent, read_event

_ID = re.compile(r"([0-9]{1,10})(-[0-9a-f]{13})?")
_PAGE = 200


async def follow(runtime: Runtime, task_id: str, after: str | None) -> AsyncIterator[StreamEvent]:
    connection, stream, task = runtime.connection, keys.stream(task_id), keys.call(task_id)
    if not (position := _ID.fullmatch(str(after or 0))):
        raise UsageError(f"{after!r} is not the id of an event")
    read = int(position[1])
    await load_one(connection, task_id, "task")
    with runtime.subscriptions.to([stream, task_id]) as subscription:
        while True:
            # The outcome is read first. Once a task has one, its stream takes no more events.
            places = [(task, keys.OUTCOME), (stream, keys.LENGTH), (stream, str(read + 1))]
            outcome, stored_length, next_event = await connection.pick_with_others(places)
            length = int(stored_length or 0)
            if length <= read and not (await connection.pick_with_others([(task, keys.CALL)]))[0]:
                await load_one(connection, task_id, "task")  # raises, since retention has deleted it
            if length < read:
                raise UsageError(f"task {task_id} has no event {after!r}")
            if next_event and length == read + 1:  # a reader that keeps up needs no second round trip
                read += 1
                yield _event(read, next_event)
            while read < length:
                numbers = range(read + 1, min(read + _PAGE, length) + 1)
                for event in await connection.pick_with_others([(stream, str(number)) for number in numbers]):
                    if not event:
                        raise NotFound(f"task {task_id} is no longer in the store: it was past its retention")
                    read += 1
                    yield _event(read, event)
            if outcome and (end := await _end(runtime, task_id, read)):
                if end.id != after:
                    yield end
                return
            await subscription.changed({(stream, keys.LENGTH): b"%d" % read, (task, keys.OUTCOME): b"0"})


def _event(number: int, stored: bytes) -> StreamEvent:
    event = read_event(stored)
    data = ANY.decode(bytes(event.data), "an event")
    return StreamEvent(
        id=f"{number:010}", kind=event.kind, message_id=event.message_id, at=event.at, data=data, source=event.source
    )


async def _end(runtime: Runtime, task_id: str, length: int) -> StreamEvent | None:
    """`None` if the task has just been reopened."""
    if not (finished := (await runtime.watcher.load({task_id: task_id}))[0].get(task_id)):
        return None
    outcome = finished.outcome
    if finished.result is None:
        data = {"state": outcome.state.value, "code": outcome.code, "reason": outcome.reason}
    else:
        data = {"state": outcome.state.value, "result": ANY.decode(finished.result, "the result")}
    id = f"{length:010}-{first_id_at(outcome.at)}"
    return StreamEvent(id=id, kind="end", message_id=outcome.message_id, at=outcome.at, data=data)
