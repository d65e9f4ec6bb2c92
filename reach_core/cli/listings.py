"""`reach tasks` and `reach messages`."""

from datetime import datetime
from typing import Any

import click

from reach_core.cli.commands import Time, asynchronous, json_option, label_option, read_config
from reach_core.cli.output import clock, duration, print_json, say
from reach_core.cli.table import Column, print_table
from reach_core.client.reach import Reach
from reach_core.client.status import TaskStatus
from reach_core.protocol.states import State

_TASKS = (
    Column("task id"),
    Column("agent", elastic=True),
    Column("state"),
    Column("created", spare=1),
    Column("took", right=True, spare=3),
    Column("calls", right=True, spare=4),
    Column("reason", elastic=True, spare=2),
)
_MESSAGES = (
    Column("message id"),
    Column("sent", spare=1),
    Column("agent", elastic=True),
    Column("state"),
    Column("lane", spare=3),
    Column("task id", spare=2),
)
_MESSAGE_FIELDS = ("message_id", "task_id", "parent_message_id", "agent", "lane", "state", "attempts", "created_at")

_since = click.option("--since", type=Time(), help="A time, a date, or an age such as 15m, 2h or 7d.")
_until = click.option("--until", type=Time(), help="Likewise.")
_limit = click.option("--limit", type=click.IntRange(min=1), default=50, metavar="N", help="At most N; else 50.")


@click.command()
@click.option(
    "--state",
    type=click.Choice([state.value for state in State], case_sensitive=False),
    metavar="STATE",
    help=f"One of {', '.join(State)}.",
)
@click.option("--agent", metavar="NAME", help="Only those submitted to this agent or pipeline.")
@click.option("--session", metavar="NAME", help="Only those of this session.")
@label_option("Only those with this label. Repeat it to require several.")
@_since
@_until
@click.option("--before", metavar="ID", help="The next page: those older than this task.")
@_limit
@json_option
@asynchronous
async def tasks(limit: int, as_json: bool, **filters: Any) -> None:
    """List tasks, newest first."""
    async with Reach(config=read_config()) as reach:
        found = await reach.tasks(**filters, limit=limit + 1)
    if as_json:
        print_json(found[:limit])
    elif found:
        print_table(_TASKS, [_task_row(status) for status in found[:limit]])
    else:
        say("No task matches." if any(filters.values()) else "There are no tasks yet.")
    if len(found) > limit:
        say(f"There are more: add --before {found[limit - 1].task_id}, or raise --limit.")


@click.command()
@_since
@_until
@_limit
@json_option
@asynchronous
async def messages(since: datetime | None, until: datetime | None, limit: int, as_json: bool) -> None:
    """List calls in the order of their dispatch: the first ones after --since, or else the latest."""
    async with Reach(config=read_config()) as reach:
        found = await reach.messages(since=since, until=until, limit=limit + 1)
    calls = found[:limit] if since else found[-limit:]
    if as_json:
        print_json([{name: getattr(call, name) for name in _MESSAGE_FIELDS} for call in calls])
    elif calls:
        print_table(
            _MESSAGES, [(c.message_id, clock(c.created_at), c.agent, c.state, c.lane, c.task_id) for c in calls]
        )
    else:
        say("No message matches." if since or until else "There are no messages yet.")
    if len(found) > limit:
        say(f"There are {'later' if since else 'earlier'} ones: narrow --since and --until, or raise --limit.")


def _task_row(status: TaskStatus) -> list[str]:
    took = duration(status.ended_at - status.created_at) if status.ended_at else ""
    created = clock(status.created_at)
    return [status.task_id, status.agent, status.state, created, took, f"{status.calls:,}", status.reason[:200]]
