"""The state of tasks, one at a time or as a list."""

import asyncio
import heapq
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from msgspec import Struct

from reach_core.calls.connection import Connection
from reach_core.calls.runtime import Runtime
from reach_core.calls.stored import Stored, follow_handoffs, load, load_one, load_task
from reach_core.calls.workers import live_workers, served_by
from reach_core.config import Lane
from reach_core.errors import NotFound, StoreUnavailable
from reach_core.logs import get_logger
from reach_core.protocol import keys
from reach_core.protocol.states import ENDED, State

_UNSERVED = "no live worker serves"


class TaskStatus(Struct, kw_only=True):
    """`agent` is what the task was submitted to, and `reason` says why it failed or what it waits for."""

    task_id: str
    state: State
    agent: str
    lane: Lane
    key: str | None
    calls: int
    created_at: float
    ended_at: float | None
    reason: str


async def summarise(connection: Connection, firsts: Sequence[Stored]) -> list[TaskStatus]:
    """The status of each task, as far as its first call and that call's successors tell it."""
    current = iter(await follow_handoffs(connection, [first for first in firsts if keys.OUTCOME not in first.record]))
    statuses = []
    for first in firsts:
        outcome = first.outcome
        last = outcome or next(current).call.history[-1]
        in_review = not outcome and int(first.record.get(keys.IN_REVIEW, 0))
        status = TaskStatus(
            task_id=first.call.task_id,
            state=State.MANUAL_REVIEW if in_review else last.state,
            agent=first.call.called,
            lane=first.call.lane,
            key=first.call.key,
            calls=1 + int(first.record.get(keys.CALLS, 0)),
            created_at=first.call.created_at,
            ended_at=outcome.at if outcome else None,
            reason=last.reason,
        )
        statuses.append(status)
    return statuses


async def read_status(connection: Connection, task_id: str) -> TaskStatus:
    """The status of one task, with a reason that looks at the whole tree."""
    first = await load_one(connection, task_id, "task")
    [status] = await summarise(connection, [first])
    if status.state in ENDED:
        return status
    await connection.set_clock()
    calls = [stored for stored in await load_task(connection, task_id) if stored.call.state not in ENDED]
    served = served_by(await live_workers(connection), first.record.get(keys.SERVED_BY, b"").decode())
    if parked := [stored.call for stored in calls if stored.call.state is State.MANUAL_REVIEW]:
        status.reason = f"{parked[0].agent} ({parked[0].message_id}): {parked[0].history[-1].reason}"
    elif unserved := {f"{s.call.agent} ({s.call.lane})" for s in calls if (s.call.agent, s.call.lane) not in served}:
        status.reason = f"{_UNSERVED} {', '.join(sorted(unserved))}: start one with `reach worker`"
    return status


async def warn_of_unserved(runtime: Runtime) -> None:
    """While this process awaits tasks, say so if the oldest waits for an agent that nobody serves."""
    pause, told = 3, ""
    while True:
        await asyncio.sleep(pause)
        if not (task_id := runtime.watcher.oldest_task):
            return
        with suppress(NotFound, StoreUnavailable):
            reason = (await read_status(runtime.connection, task_id)).reason
            if reason.startswith(_UNSERVED) and reason != told:
                get_logger().warning(f"{reason}, or add it to Reach(agents=...)", task_id=task_id)
            told = reason
        pause = min(2 * pause, 60)


async def list_tasks(
    connection: Connection, state: State | None, agent: str | None, after: str, before: str, limit: int
) -> list[TaskStatus]:
    """Newest first. The narrowest index is read, and the other filter applied to what it gives."""
    if state is State.MANUAL_REVIEW or (state in ENDED and not (agent and state is State.COMPLETED)):
        indexes = [keys.tasks_in(state or "")]
    elif agent and (not state or state in ENDED):
        indexes = [keys.tasks_of(agent)]
    else:
        indexes = [keys.OPEN_TASKS, *([] if state else map(keys.tasks_in, ENDED))]
    found: list[TaskStatus] = []
    size = min(limit, 2000)
    while len(found) < limit:
        pages = [
            await connection.store.scan(name, after=after, before=before, limit=size, reverse=True) for name in indexes
        ]
        if not (ids := list(dict.fromkeys(islice(heapq.merge(*pages, reverse=True), size)))):
            break
        statuses = await summarise(connection, await load(connection, ids))
        found += [status for status in statuses if state in (None, status.state) and agent in (None, status.agent)]
        before, size = ids[-1], min(size * 4, 2000)
    return found[:limit]
