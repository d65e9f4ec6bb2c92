"""`reach watch`."""

import click

from reach_core.cli.commands import asynchronous, read_config
from reach_core.cli.narrator import Narrator
from reach_core.cli.output import clock, reserve_stdout, stdout, to_json, write
from reach_core.client.reach import Reach


@click.command()
@click.argument("task_id", metavar="ID")
@click.option("--after", metavar="EVENT", help="Start after the event with this id.")
@click.option("--json", "as_json", is_flag=True, help="Print each event as a line of JSON.")
@asynchronous
async def watch(task_id: str, after: str | None, as_json: bool) -> None:
    """Print a task's events as they come, until it ends. The exit code says how it ended.

    Leaving early does not affect the task.
    """
    reserve_stdout()
    async with Reach(config=read_config(quiet=True)) as reach:
        task = reach.task(task_id)
        narrator = Narrator(stdout(), heading=lambda event: f"{event.id}  {clock(event.at)}  {event.kind}  ")
        async for event in task.stream(after=after):
            if as_json:
                write(to_json(event, indent=0))
            else:
                narrator.show(event)
        await task.result()
