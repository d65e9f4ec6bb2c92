"""`ctx.gather`: branches that are awaited together, perhaps under a deadline that outlasts restarts."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Collection, Coroutine, Sequence
from types import CodeType
from typing import Any

from reach_core.calls.stored import Stored, load_task
from reach_core.protocol import keys
from reach_core.protocol.codes import Code
from reach_core.protocol.states import State
from reach_core.run.branches import Branch, Join, current_branch, current_effect
from reach_core.run.effect import Effect, refuse_after_stop, until_stopped
from reach_core.run.kinds import DEADLINE
from reach_core.run.readings import without_input
from reach_core.run.run import Run
from reach_core.run.slots import Wait

_WAVE = 200
"""Branches start this many at a time, in step with the store, so that early ones are freed as late ones start."""


class Gathering:
    """One `ctx.gather`. `single_effects` holds the code of those methods of `ctx` that are one effect and no more."""

    def __init__(self, run: Run, work: Sequence[Awaitable[Any]], single_effects: Collection[CodeType]) -> None:
        self._run = run
        self._work = work
        self._single_effects = single_effects
        self._parent = parent = current_branch.get() or run.tree.main
        parent.note_use_of_context()
        parent.gathers_made += 1
        self._path = f"{parent.path}/{parent.gathers_made}."
        self._born_at = run.tree.tick()
        self._handling = sys.exception() or parent.handling
        self._tasks: list[asyncio.Task[Any]] = []
        self._unfinished = len(work)
        self._over: asyncio.Future[None] = run.loop.create_future()
        self._deadline: Effect[bool] | None = None

    async def results(self, timeout: float | None, raises_timeout: bool, return_exceptions: bool) -> list[Any]:
        timer = None
        try:
            if self._run.is_stopped:
                await refuse_after_stop(self._run)
            if timeout is not None:
                timer = self._fork(self._path, self._wait_for_deadline(timeout), None, self._end)
            await self._start_branches()
            await self._wait()
            if timer and timer.done():
                timer.result()  # raises if it ended for another reason than the time
            if timeout is not None and self._is_late():
                await self._time_out(timeout, raises_timeout)
        finally:
            if timer:
                timer.cancel()
            for task in self._tasks:
                if not task.cancel() and not task.cancelled():
                    task.exception()  # only the first failure is raised, and asyncio would warn of the rest
            for item in self._work[len(self._tasks) :]:
                if isinstance(item, Coroutine):
                    item.close()
        errors = [error for task in self._tasks if (error := _exception_of(task)) is not None]
        if errors and not return_exceptions:
            self._run.replay.retry_candidates.raised_together(errors[0], errors[1:])
            raise errors[0]
        if not errors:
            return [task.result() for task in self._tasks]
        return [task.result() if (error := _exception_of(task)) is None else error for task in self._tasks]

    async def _start_branches(self) -> None:
        is_single = [getattr(item, "cr_code", None) in self._single_effects for item in self._work]
        join = Join(self._path, sum(is_single))
        # A pause between waves could change who wins a race, so only a plain fan-out with nothing beside it takes one.
        in_waves = all(is_single) and not self._run.tree.others and not self._run.replay.order.ahead
        on_end = self._count_ended
        self._run.slot.begin_work()
        try:
            for position, item in enumerate(self._work):
                coroutine = item if isinstance(item, Coroutine) else _await(item)
                path = f"{self._path}{position}"
                self._tasks.append(self._fork(path, coroutine, join if is_single[position] else None, on_end))
                if in_waves and len(self._tasks) % _WAVE == 0:
                    await self._run.runtime.connection.flush()
        finally:
            self._run.slot.end_work()

    def _fork(
        self, path: str, work: Coroutine[Any, Any, Any], join: Join | None, on_end: Callable[[], None]
    ) -> asyncio.Task[Any]:
        tree = self._run.tree
        if current_effect.get():  # inside another effect, where tasks are no branches
            task = asyncio.create_task(work)
            task.add_done_callback(lambda _: on_end())
            return task
        branch = Branch(tree, self._parent, path, self._born_at, self._handling, join, on_end, uses_context=True)
        return tree.fork(branch, work)

    async def _wait(self) -> None:
        self._run.tree.block(self._parent)
        try:
            await self._over
        finally:
            self._run.tree.unblock(self._parent)

    def _count_ended(self) -> None:
        self._unfinished -= 1
        if not self._unfinished:
            self._end()

    def _end(self) -> None:
        if not self._over.done():
            self._over.set_result(None)

    # The deadline is an effect like any other. It races with the branches, and the order records which came first.

    async def _wait_for_deadline(self, timeout: float) -> None:
        run, connection = self._run, self._run.runtime.connection
        async with Effect[bool](run, DEADLINE, "gather", {}, format_1_identity=without_input) as effect:
            self._deadline, entry = effect, effect.ticket.entry
            if effect.has_value or effect.ticket.is_replayed:
                return
            if not entry.until or effect.state.get("edition", 0) < run.call.edition:  # an action restarts the clock
                entry.until, effect.state["edition"] = connection.clock.after(timeout), run.call.edition
                effect.send(effect.commit())
            await effect.sleep_until(entry.until, "")
            while True:
                paused, in_review = await connection.patiently(lambda: _time_in_review(run, entry.until - timeout))
                until = entry.until + paused
                if in_review:
                    # A call that is unloaded hears of no action, so it also looks again at intervals that grow.
                    next_look = max(until, connection.now() + min(max(paused / 2, 1.5), 3600))
                    await _wait_for_action(run, in_review[-1], next_look)
                elif until > connection.now():
                    await effect.sleep_until(until, "")
                else:
                    return

    def _is_late(self) -> bool:
        was_late_in_format_1 = bool(self._deadline and self._deadline.has_value)
        return was_late_in_format_1 or not all(task.done() for task in self._tasks)

    async def _time_out(self, timeout: float, raises: bool) -> None:
        tickets = [each for each in self._run.replay.open.values() if each.branch.path.startswith(self._path)]
        late = [f"{t.entry.target.removeprefix('the call to ')} ({t.entry.child})" for t in tickets if t.entry.child]
        reason = f"gather is past its timeout of {timeout:g} s"
        if late:
            reason += f", waiting for {', '.join(late[:10])}"
        if len(late) > 10:
            reason += f" and {len(late) - 10} more"
        error = TimeoutError(reason)
        if self._deadline:
            self._deadline.ticket.error = error
        if raises:
            raise error
        self._run.give_up(Code.LATE, reason, cause=error)
        await until_stopped(self._run)


def _exception_of(task: asyncio.Task[Any]) -> BaseException | None:
    """As in `asyncio.gather`, a task that the agent has cancelled counts as one that raised."""
    try:
        return task.exception()
    except asyncio.CancelledError as cancellation:
        return cancellation


async def _await(item: Awaitable[Any]) -> Any:
    return await item


async def _time_in_review(run: Run, since: float) -> tuple[float, list[Stored]]:
    """For how long since then some descendant has been in review, and those that are now."""
    now, family, spans, in_review = run.runtime.connection.now(), {run.call.message_id}, [], []
    for stored in await load_task(run.runtime.connection, run.call.task_id):
        if stored.call.parent_message_id in family:
            family.add(stored.call.message_id)
            history = stored.call.history
            ends = [*(move.at for move in history[1:]), now]
            spans += [(m.at, end) for m, end in zip(history, ends, strict=True) if m.state is State.MANUAL_REVIEW]
            if stored.call.state is State.MANUAL_REVIEW:
                in_review.append(stored)
    total, reached = 0.0, since
    for start, end in sorted(spans):  # spans that overlap count once
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total, in_review


async def _wait_for_action(run: Run, in_review: Stored, until: float) -> None:
    """Until an operator may have acted on that call, or the time has come."""
    key = keys.call(in_review.call.message_id)
    with run.runtime.subscriptions.to([key]) as subscription:
        news = subscription.changed({(key, keys.CALL): in_review.record[keys.CALL]}, until=until)
        await run.slot.wait(news, Wait(DEADLINE.wait, "", until))
