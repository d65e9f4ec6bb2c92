"""The state of a task, and what it waits for."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from msgspec import Struct

from reach_core.calls.connection import Connection
from reach_core.calls.runtime import Runtime
from reach_core.calls.signals import count_set_aside
from reach_core.calls.stored import Stored, follow_handoffs, load, load_one, load_task
from reach_core.calls.workers import Served, live_workers
from reach_core.config import Lane
from reach_core.errors import NotFound, StoreUnavailable
from reach_core.logs import get_logger
from reach_core.protocol import keys
from reach_core.protocol.codes import Code
from reach_core.protocol.records import Call
from reach_core.protocol.states import ENDED, State

_UNSERVED = "no live worker serves"
_BEHIND = "waiting for task"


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
    session: str | None = None
    labels: dict[str, str] = {}
    spawned_by: str | None = None
    """The call that spawned it."""
    behind: str | None = None
    """While it waits for its turn in its session, the task that has the turn. Listings leave this out."""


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
            calls=1 + first.later_calls,
            created_at=first.call.created_at,
            ended_at=outcome.at if outcome else None,
            reason=_why_not_started(first.call, connection.now()) if last.state is State.CREATED else last.reason,
            session=first.call.session,
            labels=first.call.labels,
            spawned_by=first.call.spawned_by,
        )
        statuses.append(status)
    return statuses


async def read_status(connection: Connection, task_id: str) -> TaskStatus:
    """The status of one task, with a reason that looks at the whole tree."""
    first = await load_one(connection, task_id, "task")
    if not first.outcome:
        await connection.set_clock()
    [status] = await summarise(connection, [first])
    if status.state in ENDED:
        return status
    if first.call.not_before > connection.now():
        return status
    if ahead := await _task_ahead(connection, first.call):
        status.behind = ahead.task_id
        status.reason = f"{_BEHIND} {ahead.task_id} ({ahead.state}), which has the turn in session {ahead.session}"
        return status
    calls = [stored for stored in await load_task(connection, task_id) if stored.call.state not in ENDED]
    served = Served(await live_workers(connection), first.record.get(keys.SERVED_BY, b"").decode())
    queues = {(stored.call.agent, stored.call.lane) for stored in calls}
    if parked := [stored.call for stored in calls if stored.call.state is State.MANUAL_REVIEW]:
        status.reason = f"{parked[0].agent} ({parked[0].message_id}): {parked[0].history[-1].reason}"
    elif unserved := [f"{agent} ({lane})" for agent, lane in queues if (agent, lane) not in served]:
        status.reason = f"{_UNSERVED} {', '.join(sorted(unserved))}: start one with `reach worker`"
    elif receivers := [stored.call for stored in calls if stored.call.history[-1].code == Code.SIGNAL]:
        status.reason = await _wait_of(connection, receivers[0])  # which says more than "waiting for its child"
    return status


async def _wait_of(connection: Connection, receiver: Call) -> str:
    reason = receiver.history[-1].reason
    if count := await count_set_aside(connection, receiver):
        return f"{reason}; {count:,} set aside as unfit: see `reach show {receiver.message_id}`"
    return reason


def _why_not_started(call: Call, now: float) -> str:
    if call.not_before > now:
        return f"waiting until {datetime.fromtimestamp(call.not_before, UTC).isoformat(timespec='seconds')}"
    return f"waiting for its turn in session {call.session}" if call.session else ""


async def _task_ahead(connection: Connection, first: Call) -> TaskStatus | None:
    """The unfinished task that has the turn in this one's session, if that is another."""
    if not first.session:
        return None
    [holder] = await connection.store.pick([(keys.session(first.session), keys.TURN)])
    if not holder or holder.decode() == first.task_id:
        return None
    for ahead in await summarise(connection, await load(connection, [holder.decode()])):
        if ahead.state not in ENDED:
            return ahead
    return None


async def warn_of_unserved(runtime: Runtime) -> None:
    """While this process awaits tasks, say so if the oldest waits for an unserved agent, or behind another task."""
    pause, told = 3, ""
    while True:
        await asyncio.sleep(pause)
        if not (task_id := runtime.watcher.oldest_task):
            return
        with suppress(NotFound, StoreUnavailable):
            reason = (await read_status(runtime.connection, task_id)).reason
            if reason.startswith(_UNSERVED) and reason != told:
                get_logger().warning(f"{reason}, or add it to Reach(agents=...)", task_id=task_id)
            elif reason.startswith(_BEHIND) and reason != told:
                get_logger().warning(reason, task_id=task_id)
            told = reason
        pause = min(2 * pause, 60)
