"""`reach result`."""

import click

from reach_core.cli.attend import attend, print_result, serving
from reach_core.cli.commands import asynchronous, json_option, load_config, read_config
from reach_core.cli.output import reserve_stdout
from reach_core.cli.serving import serves
from reach_core.client.reach import Reach
from reach_core.errors import ReachError
from reach_core.protocol.states import ENDED, State


@click.command()
@click.argument("task_id", metavar="ID")
@click.option("--wait", type=click.FloatRange(min=0), metavar="SECONDS", help="Wait this long for the task to end.")
@click.option("--serve", is_flag=True, help="Serve the task here until it ends, as `reach run` does.")
@json_option
def result(task_id: str, wait: float | None, serve: bool, as_json: bool) -> None:
    """Print a task's result. The exit code says how the task stands."""
    if serve and wait is not None:
        raise click.UsageError("Give only one of --wait and --serve.")
    if serve:
        _serve(task_id, as_json)
    else:
        _read(task_id, wait or 0, as_json)


@asynchronous
async def _read(task_id: str, wait: float, as_json: bool) -> None:
    reserve_stdout()
    async with Reach(config=read_config(quiet=True)) as reach:
        task = reach.task(task_id)
        try:
            found = await task.result(wait)
        except TimeoutError:
            status = await task.status()
            if status.state not in (*ENDED, State.MANUAL_REVIEW):
                why = f": {status.reason}" if status.reason else ""
                raise ReachError(f"task {task_id} has no result yet; it is {status.state}{why}") from None
            found = await task.result()
        await print_result(reach, task, found, as_json=as_json)


@serves
async def _serve(task_id: str, as_json: bool) -> None:
    async with Reach(config=load_config(quiet=True)) as reach:
        task = reach.task(task_id)
        await task.status()  # an unknown id is refused before anything starts
        async with serving(reach, [task_id]) as stop:
            await attend(reach, task, stop, as_json=as_json)
