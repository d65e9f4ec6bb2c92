"""`reach batch`."""

from __future__ import annotations

from collections.abc import Callable
from math import isfinite
from pathlib import Path
from typing import Any, TypeVar

import click

from reach_batch import actions, export
from reach_batch.batches import Batch, find_batch, named_batches
from reach_batch.following import follow
from reach_batch.showing import show_batch, show_list
from reach_batch.starting import Order, check_name, start
from reach_batch.status import INTERRUPTED, read_status
from reach_core import LANES, Conflict, Reach, UsageError
from reach_core.cli import (
    asynchronous,
    count,
    json_option,
    load_config,
    open_reach,
    say,
    serves,
)
from reach_core.extend import Host

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _check_cost(_context: click.Context, _parameter: click.Parameter, cost: float | None) -> float | None:
    if cost is not None and not (isfinite(cost) and cost > 0):
        raise click.BadParameter("a cap is a number above 0")
    return cost


def _going_on(command: _Command) -> _Command:
    """The options of the commands that set a batch going."""
    for option in (
        json_option,
        click.option("--detach", is_flag=True, help="Leave the rows to the workers."),
        click.option("--max-tokens", type=click.IntRange(min=1), metavar="N", help="The whole batch's cap on tokens."),
        click.option(
            "--max-cost", type=float, callback=_check_cost, metavar="X", help="The whole batch's cap on cost."
        ),
    ):
        command = option(command)
    return command


@click.group()
def batch() -> None:
    """Run an agent on every row of a table, under one spending cap."""


@batch.command()
@click.argument("agent")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--name", required=True, type=check_name, metavar="NAME", help="The batch's name, and its tasks' label `batch`."
)
@click.option("--column", metavar="NAME", help="The column that is the whole input, as for an agent that takes text.")
@click.option("--sheet", metavar="NAME", help="The sheet, if a workbook has several with the columns.")
@click.option("--encoding", metavar="NAME", help="The file's encoding, if it is not detected rightly.")
@click.option("--priority", type=click.Choice(LANES, case_sensitive=False), help="The lane; else the agent's own.")
@_going_on
@serves
async def run(detach: bool, as_json: bool, **order: Any) -> None:
    """Start a batch from CSV, TSV, Excel or JSON lines, and serve it here. The same command resumes it."""
    async with Reach(config=load_config(quiet=True)) as reach:
        await _go_on(reach, await start(reach, Order(**order)), detach=detach, as_json=as_json)


@batch.command()
@click.argument("name")
@_going_on
@serves
async def resume(name: str, max_tokens: int | None, max_cost: float | None, **options: bool) -> None:
    """Go on with a batch, without its file. A cap that is given replaces the batch's."""
    async with Reach(config=load_config(quiet=True)) as reach:
        found = await _find_whole(reach, name)
        await found.host.resume_pool(found.plan.pool, max_tokens=max_tokens, max_cost=max_cost)
        await _go_on(reach, found, **options)


@batch.command()
@click.argument("name")
@_going_on
@serves
async def retry(name: str, max_tokens: int | None, max_cost: float | None, **options: bool) -> None:
    """Run the rows again that have failed or are in review. It never approves a call or answers a question."""
    async with Reach(config=load_config(quiet=True)) as reach:
        found = await _find_whole(reach, name)
        if found.is_cancelled:
            raise Conflict(f"batch {name} is cancelled: start another")
        if not await found.host.resume_pool(found.plan.pool, max_tokens=max_tokens, max_cost=max_cost):
            raise UsageError(f"batch {name} is at its cap: give a higher --max-cost or --max-tokens")
        say(f"Retried {count(await actions.retry_rows(reach, found), 'row')}.")
        await _go_on(reach, found, **options)


@batch.command("list")
@json_option
@asynchronous
async def list_(as_json: bool) -> None:
    """List the batches, newest first."""
    async with open_reach() as reach:
        statuses = [await read_status(reach, each) for each in await named_batches(Host(reach))]
    show_list(statuses, as_json=as_json)


@batch.command()
@click.argument("name")
@json_option
@asynchronous
async def status(name: str, as_json: bool) -> None:
    """Show how far a batch has got, what it has spent, and its first problems."""
    async with open_reach() as reach:
        await show_batch(reach, await find_batch(Host(reach), name), as_json=as_json)


@batch.command()
@click.argument("name")
@json_option
@asynchronous
async def cancel(name: str, as_json: bool) -> None:
    """Cancel the rows that have not ended. The results so far can still be exported."""
    async with open_reach() as reach:
        found = await find_batch(Host(reach), name)
        if found.has_ended:
            say(f"Batch {name} has already ended.")
        else:
            await actions.cancel_rows(reach, found)
        await show_batch(reach, found, as_json=as_json)


@batch.command("export")
@click.argument("name")
@click.option(
    "--output", required=True, type=click.Path(dir_okay=False, path_type=Path), help="A .csv, .xlsx or .jsonl."
)
@asynchronous
async def export_(name: str, output: Path) -> None:
    """Write every row of the input with its state, its result and a reason, also while the batch runs."""
    try:
        export.check_ending(output)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--output") from None
    async with open_reach() as reach:
        found = await _find_whole(reach, name)
        await export.export(reach, found, output)
    say(f"Wrote {count(found.plan.rows, 'row')} to {output}.")


async def _find_whole(reach: Reach, name: str) -> Batch:
    found = await find_batch(Host(reach), name)
    if not found.is_stored:
        rows = f"{found.stored:,} of its {found.plan.rows:,} rows"
        raise Conflict(f"batch {name} has only {rows}, and none has run: repeat its `reach batch run`")
    return found


async def _go_on(reach: Reach, found: Batch, *, detach: bool, as_json: bool) -> None:
    """Serve the batch here, or leave it to the workers. Then show it, and exit."""
    needs_workers = detach or found.plan.agent not in reach.installed
    if needs_workers and not found.has_ended and not await reach.overview.served():
        say("No worker is running: start one with `reach worker`.")
    if detach:
        await show_batch(reach, found, as_json=as_json)
    elif await follow(reach, found):
        raise click.exceptions.Exit((await show_batch(reach, found, as_json=as_json)).exit_code)
    else:
        say(f"The batch is kept. Any worker goes on with it, and so does:\n  reach batch resume {found.plan.name}")
        raise click.exceptions.Exit(INTERRUPTED)
