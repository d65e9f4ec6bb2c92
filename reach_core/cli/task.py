"""`reach status`, `reach send` and `reach cancel`."""

from typing import Any

import click
from msgspec import UNSET

from reach_core.cli.commands import asynchronous, json_option, parse_json, read_config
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
        "session": found.session,
        "labels": ", ".join(f"{name}={value}" for name, value in found.labels.items()),
        "spawned by": found.spawned_by,
        "calls": f"{found.calls:,}",
        "created": clock(found.created_at),
        "ended": f"{clock(ended)}, after {duration(ended - found.created_at)}" if ended else None,
    }
    print_fields(fields)


@click.command(context_settings={"ignore_unknown_options": True})  # so that VALUE can be a negative number
@click.argument("task_id", metavar="ID")
@click.argument("name")
@click.argument("value", required=False, callback=parse_json)
@click.option("--key", metavar="KEY", help="A signal with the same name and key counts once, so it is safe to repeat.")
@asynchronous
async def send(task_id: str, name: str, value: Any, key: str | None) -> None:
    """Send a signal to a task, for `ctx.receive`. VALUE is JSON, and null if it is left out."""
    async with Reach(config=read_config()) as reach:
        is_new = await reach.task(task_id).send(name, None if value is UNSET else value, key=key)
    say(f"Sent {name} to task {task_id}." if is_new else f"Task {task_id} has already had {name} with this key.")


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
