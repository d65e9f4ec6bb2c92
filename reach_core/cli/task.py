"""`reach status` and `reach cancel`."""

import click

from reach_core.cli.commands import asynchronous, json_option, read_config
from reach_core.cli.output import clock, duration, print_json, say
from reach_core.cli.table import print_fields
from reach_core.client.reach import Reach
from reach_core.errors import Conflict
from reach_core.protocol.states import State


@click.command()
@click.argument("task_id", metavar="ID")
@json_option
@asynchronous
async def status(task_id: str, as_json: bool) -> None:
    """Show a task's state, and why it failed or what it waits for."""
    async with Reach(config=read_config()) as reach:
        found = await reach.task(task_id).status()
    if as_json:
        print_json(found)
        return
    ended = found.ended_at
    fields = {
        "task": found.task_id,
        "agent": found.agent,
        "state": found.state,
        "reason": found.reason,
        "lane": found.lane,
        "key": found.key,
        "calls": f"{found.calls:,}",
        "created": clock(found.created_at),
        "ended": f"{clock(ended)}, after {duration(ended - found.created_at)}" if ended else None,
    }
    print_fields(fields)


@click.command()
@click.argument("task_id", metavar="ID")
@asynchronous
async def cancel(task_id: str) -> None:
    """Cancel a task and all its unfinished calls."""
    async with Reach(config=read_config()) as reach:
        task = reach.task(task_id)
        if not await task.cancel() and (state := (await task.status()).state) is not State.CANCELLED:
            raise Conflict(f"cannot cancel task {task_id}: it has already {state}")
    say(f"Task {task_id} is cancelled.")
