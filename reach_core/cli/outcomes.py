"""Waiting for tasks, until each has ended or can go no further without a person."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Coroutine, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from time import monotonic
from typing import Any, TypeVar

from reach_core.agents.agent import Agent
from reach_core.agents.directory import group_of
from reach_core.cli.exits import BehindReview
from reach_core.client.reach import Reach
from reach_core.client.task import Task
from reach_core.errors import CallFailed, NeedsReview, NotFound, StoreUnavailable
from reach_core.protocol.codes import CHOSEN_WAITS, Code
from reach_core.protocol.records import Call
from reach_core.protocol.states import ENDED, State

_T = TypeVar("_T")
_AT_ONCE = 1000
_LOOK_EVERY = 0.1
_FIRST_LOOK_AHEAD, _LONGEST_PAUSE = 0.5, 4
_REST = 5
"""After a look at a task's tree, rest this many times as long as it took, so that a wide tree is not slowed."""


async def outcome(reach: Reach, task: Task[Any]) -> Any:
    """As `task.result()`, but one call in review does not stop the work that is independent of it."""
    while True:
        try:
            return await task.result()
        except NeedsReview:
            if await _comes_to_rest_in_review(reach, task):
                return await task.result()


async def outcome_in_session(reach: Reach, task: Task[Any]) -> Any:
    """As `outcome`, but raises `BehindReview` if the task ahead in its session waits for a person."""
    waiting, held_up = asyncio.create_task(outcome(reach, task)), asyncio.create_task(_until_behind_review(reach, task))
    try:
        await asyncio.wait([waiting, held_up], return_when=asyncio.FIRST_COMPLETED)
        if not waiting.done() and (ahead := held_up.result()):
            raise BehindReview(task.id, ahead)
        return await waiting
    finally:
        waiting.cancel()
        held_up.cancel()
        await asyncio.gather(waiting, held_up, return_exceptions=True)


async def _until_behind_review(reach: Reach, task: Task[Any]) -> NeedsReview | None:
    """Returns why the task ahead waits, or `None` once this one is known to wait for no turn."""
    pause = _FIRST_LOOK_AHEAD
    while True:
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
        with suppress(CallFailed, NotFound, StoreUnavailable, TimeoutError):  # what these mean, `outcome` finds out
            status = await task.status()
            if not status.session or status.state not in (State.CREATED, State.DISPATCHED):
                return None
            try:
                if status.behind:
                    await reach.task(status.behind).result(pause)
            except NeedsReview as error:
                return error


async def _comes_to_rest_in_review(reach: Reach, task: Task[Any]) -> bool:
    """Wait until this process can do no more for the task. Returns `False` if it leaves review before that."""
    quiet_looks = 0
    while quiet_looks < 2:  # a parent whose child has just ended looks idle for a moment
        began = monotonic()
        trace = await task.trace()
        if trace.state is not State.MANUAL_REVIEW:
            return False
        quiet_looks = 0 if _can_move(trace.calls, reach.installed) else quiet_looks + 1
        await asyncio.sleep(_LOOK_EVERY + _REST * (monotonic() - began))
    return True


async def in_order(jobs: Iterator[Coroutine[Any, Any, _T]]) -> AsyncIterator[list[_T]]:
    """Await many jobs at once, and yield their results in order as soon as they are there."""
    running: deque[asyncio.Task[_T]] = deque()
    try:
        while True:
            running.extend(map(asyncio.create_task, islice(jobs, _AT_ONCE - len(running))))
            if not running:
                return
            await asyncio.wait([running[0]])
            results = []
            while running and running[0].done():
                results.append(running.popleft().result())
            yield results
    finally:
        for job in running:
            job.cancel()
        await asyncio.gather(*running, return_exceptions=True)


def can_serve(installed: dict[str, Agent[Any, Any]], name: str) -> bool:
    return name in installed or bool(group_of(name, installed))


def _can_move(calls: Sequence[Call], installed: dict[str, Agent[Any, Any]]) -> bool:
    """Whether any call will get further here without a person, a signal or the end of a sleep."""
    unfinished = [call for call in calls if call.state not in ENDED]
    parents = {call.parent_message_id for call in unfinished}

    def is_held(call: Call) -> bool:
        code = call.history[-1].code
        waits_for_child = code in CHOSEN_WAITS and call.message_id in parents
        return call.state is State.MANUAL_REVIEW or waits_for_child or code in (Code.SLEEP, Code.SIGNAL)

    return any(can_serve(installed, call.agent) and not is_held(call) for call in unfinished)
