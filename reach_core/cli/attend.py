"""Serving a command's own tasks, showing one while it runs, and printing its result."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from typing import Any

import click
from pydantic import BaseModel

from reach_core.agents.agent import Agent
from reach_core.cli import exits
from reach_core.cli.live import show_task
from reach_core.cli.narrator import Narrator
from reach_core.cli.outcomes import outcome_in_session
from reach_core.cli.output import say, stdout, to_json, write
from reach_core.cli.payloads import stage
from reach_core.cli.serving import Stop, started, unless
from reach_core.client.reach import Reach
from reach_core.client.task import Task
from reach_core.errors import CallFailed, StoreUnavailable, UsageError
from reach_core.protocol.states import ENDED

_MENTION_AFTER = 2


@asynccontextmanager
async def serving(reach: Reach, task_ids: Collection[str] = ()) -> AsyncIterator[Stop]:
    """Serve every installed agent, for these tasks and those submitted in the block. On the way out, drain."""
    await reach.serve(reach.installed.values(), tasks=task_ids)
    started()
    stop = Stop()
    try:
        yield stop
    finally:
        slow = asyncio.get_running_loop().call_later(_MENTION_AFTER, _mention_drain)
        await unless(stop.drain, reach.stop_serving())
        slow.cancel()


async def wind_down(reach: Reach, stop: Stop) -> None:
    """What the first Ctrl-C leads to."""
    say(f"\nLetting running calls finish, for up to {reach.config.worker.drain:g} s. Ctrl-C again stops at once.")
    await unless(stop.hurry, reach.stop_serving())


async def attend(reach: Reach, task: Task[Any], stop: Stop, *, as_json: bool) -> None:
    """Show the task until its result can be printed. Raises as `task.result()` does."""
    narrator = Narrator(sys.stderr)
    showing = asyncio.create_task(show_task(task, narrator))
    waiting = asyncio.create_task(outcome_in_session(reach, task))
    try:
        with suppress(CallFailed):  # `waiting.result()` raises it again, below the last of the stream
            await unless(stop.drain, waiting)
        await unless(stop.drain, showing)
    finally:
        showing.cancel()
        await asyncio.wait([showing])
    if not waiting.cancelled():
        return await print_unless_said(reach, task, waiting.result(), narrator, as_json=as_json)
    await wind_down(reach, stop)
    with suppress(TimeoutError, StoreUnavailable):
        if await asyncio.wait_for(_has_ended(task), 1):
            return await print_result(reach, task, await task.result(), as_json=as_json)
    say(exits.how_to_go_on(task.id))
    raise click.exceptions.Exit(exits.INTERRUPTED)


async def _has_ended(task: Task[Any]) -> bool:
    return (await task.status()).state in ENDED


async def print_unless_said(reach: Reach, task: Task[Any], result: Any, narrator: Narrator, *, as_json: bool) -> None:
    """A terminal does not get the text that has just been streamed to it a second time."""
    if as_json or not stdout().isatty() or not narrator.has_just_said(result):
        await print_result(reach, task, result, as_json=as_json)


async def print_result(reach: Reach, task: Task[Any], result: Any, *, as_json: bool) -> None:
    if as_json:
        write(to_json(result))
    else:
        write(await readable(reach, task.id, (await task.status()).agent, result, indent=2))


async def readable(reach: Reach, task_id: str, agent: str, result: Any, *, indent: int) -> str:
    """Text as it is, a model through its own `__str__` if it has one, and anything else as JSON."""
    if isinstance(result, str):
        return result
    with suppress(UsageError):  # the agent's code is broken here, or its type has changed: the result stands
        if isinstance(result, dict | list) and isinstance(last := stage(reach.installed, agent, -1), Agent):
            typed = await reach.task(task_id, last).result()
            if isinstance(typed, BaseModel) and type(typed).__str__ is not BaseModel.__str__:
                return str(typed)
    return to_json(result, indent=indent)


def _mention_drain() -> None:
    if sys.stderr.isatty():
        say("Finishing the calls and notices that this process has taken on. Ctrl-C hands them back.")
