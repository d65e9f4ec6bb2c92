"""`ctx.gather`: branches that are awaited together, under a deadline that survives restarts."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Coroutine, Sequence
from types import CodeType
from typing import TYPE_CHECKING, Any

from reach_core.engine.stored import load_task
from reach_core.protocol.records import Entry
from reach_core.protocol.states import State

if TYPE_CHECKING:
    from reach_core.engine.run import Run

_LATE = "true"
_REPLAY_PAUSE = 0.2
_WAVE = 200
"""Branches start this many at a time, in step with the store, so that early ones are freed as late ones start."""


async def gather(
    run: Run, work: Sequence[Awaitable[Any]], bare_call: CodeType, timeout: float | None, raises: bool
) -> list[asyncio.Task[Any]]:
    """Run the work and return its finished tasks.

    Branches that are a `bare_call` and nothing more can do nothing until all have ended. They form a join, so that an
    unloaded call is woken once for the lot.
    """
    activity, tasks, path = run.activity, [], ""
    try:
        parent = activity.branch()
        parent.gathers += 1
        path = f"{parent.path}/{parent.gathers}."
        timer = await _set_timer(run, path, timeout) if timeout is not None else None
        async with activity.working():
            for position, item in enumerate(work):
                join = path if getattr(item, "cr_code", None) is bare_call else None
                coroutine = item if isinstance(item, Coroutine) else _await(item)
                tasks.append(activity.fork(parent, f"{path}{position}", coroutine, join))
                if len(tasks) % _WAVE == 0:
                    await run.runtime.session.flush()
        if timer and timeout is not None:
            await _wait_in_time(run, tasks, path, timer, timeout, raises)
        else:
            await asyncio.wait(tasks)
        return tasks
    finally:
        run.deadlines.pop(path, None)
        for task in tasks:
            if not task.cancel() and not task.cancelled():
                task.exception()  # only the first failure is raised, and the rest are no oversight
        for item in work[len(tasks) :]:
            if isinstance(item, Coroutine):
                item.close()
        await activity.occupy()


async def _await(item: Awaitable[Any]) -> Any:
    return await item


async def _set_timer(run: Run, path: str, timeout: float) -> Entry:
    """The recorded deadline, or a new one. An operator's action restarts it, unless it has already been raised."""
    timer = await run.journal.match("gather", "", variant=path)
    if not timer.until or (timer.edition < run.call.edition and not timer.value):
        timer.until, timer.edition = run.runtime.session.now() + timeout, run.call.edition
        run.write(run.commit(), timer)
    return timer


async def _wait_in_time(
    run: Run, tasks: list[asyncio.Task[Any]], path: str, timer: Entry, timeout: float, raises: bool
) -> None:
    session, journal = run.runtime.session, run.journal
    until = 0 if timer.value == _LATE else timer.until
    while True:
        claims, run.deadlines[path] = journal.claims, until
        overdue = until < session.now()  # then give replay the moment it needs to deliver what has ended
        _, pending = await asyncio.wait(tasks, timeout=_REPLAY_PAUSE if overdue else until - session.now())
        if not pending and timer.value != _LATE:
            return
        if pending and claims != journal.claims:
            continue
        if timer.value == _LATE:
            break
        paused, in_review = await session.patiently(lambda: _time_in_review(run, timer.until - timeout))
        # Nobody knows when a person will act, so look again at intervals that grow with the wait.
        until = max(timer.until + paused, session.now() + min(max(paused / 2, 1.5), 3600) * in_review)
        if until <= session.now() and not all(task.done() for task in tasks):
            break

    waits = [wait for wait in run.activity.waits.values() if wait.branch and wait.branch.path.startswith(path)]
    late = [f"{wait.label} ({wait.child})" for wait in waits if wait.child]
    names = ", ".join(late[:10]) + f" and {len(late) - 10} more" * (len(late) > 10)
    reason = f"gather is past its timeout of {timeout:g} s" + f", waiting for {names}" * bool(late)
    if not raises:
        run.review("late", reason)
        raise asyncio.CancelledError
    timer.value = _LATE  # a replay must take the same turn, even if the children have ended by then
    await run.record(run.commit(), timer)
    raise TimeoutError(reason)


async def _time_in_review(run: Run, since: float) -> tuple[float, bool]:
    """For how long since then some descendant has been in review, and whether one is now."""
    now, family, spans = run.runtime.session.now(), {run.call.message_id}, []
    for stored in await load_task(run.runtime.session, run.call.task_id):
        if stored.call.parent_message_id in family:
            family.add(stored.call.message_id)
            history = stored.call.history
            ends = [*(move.at for move in history[1:]), now]
            spans += [
                (move.at, end) for move, end in zip(history, ends, strict=True) if move.state is State.MANUAL_REVIEW
            ]
    total, reached = 0.0, since
    for start, end in sorted(spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total, reached == now
