"""`reach schedules`."""

from collections.abc import Iterator
from datetime import datetime

import click

from reach_core.cli import asynchronous, json_option, open_reach, print_json, printable
from reach_schedule.status import ScheduleStatus, read_schedules


@click.command()
@json_option
@asynchronous
async def schedules(as_json: bool) -> None:
    """List each schedule's next and last run, and the recent ticks that made no task."""
    async with open_reach() as reach:
        found = await read_schedules(reach)
    if as_json:
        print_json(found)
    elif found:
        click.echo(printable("\n\n".join("\n".join(_lines(status)) for status in found)))
    else:
        click.echo("There are no schedules: add a [schedules.NAME] table to reach.toml.", err=True)


def _lines(status: ScheduleStatus) -> Iterator[str]:
    yield f'{status.name}: {status.agent} at "{status.cron}" ({status.timezone})'
    if not status.is_active:
        yield _line("next", status.next_at, "if `reach worker` has been started with this schedule by then")
    else:
        yield _line("next", status.next_at, "overdue: is a worker running?" if status.is_overdue else "")
    if last := status.last_run:
        state = status.last_task.state if status.last_task else "deleted by retention"
        yield _line("last", last.at, f"task {last.task_id}, {state}")
    for tick in status.ticks:
        if not tick.task_id:
            yield _line(tick.outcome, tick.at, tick.reason)


def _line(word: str, at: datetime, remark: str) -> str:
    return f"  {word:<8} {at.isoformat(' ', 'minutes')}  {remark}".rstrip()
