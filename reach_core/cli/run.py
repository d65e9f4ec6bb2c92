"""`reach run`."""

import secrets
from typing import Any

import click

from reach_core.cli import exits
from reach_core.cli.attend import attend, readable, serving, wind_down
from reach_core.cli.commands import load_config
from reach_core.cli.live import progress
from reach_core.cli.outcomes import in_order, outcome, outcome_in_session
from reach_core.cli.output import say, to_json
from reach_core.cli.serving import serves, unless
from reach_core.cli.submit import Arguments, task_parameters
from reach_core.client.reach import Reach
from reach_core.errors import CallFailed, NeedsReview
from reach_core.protocol.states import State


@click.command()
@task_parameters
@serves
async def run(as_json: bool, **parameters: Any) -> None:
    """Submit a task, serve it here, and print its result.

    INPUT is text for an agent that takes str, and JSON otherwise.
    """
    arguments = Arguments(**parameters)
    async with Reach(config=load_config(quiet=True)) as reach:
        payloads = await arguments.read(reach)
        async with serving(reach) as stop:
            if not arguments.each:
                [[id]] = [ids async for ids in arguments.submit(reach, payloads)]
                return await attend(reach, reach.task(id), stop, as_json=as_json)
            arguments.key = arguments.key or secrets.token_hex(4)  # so that an interrupted run can be taken up again
            code = await unless(stop.drain, _run_each(reach, arguments, payloads, as_json))
            if code is None:
                await wind_down(reach, stop)
            if code != exits.DONE:
                say(f"The same command with --key {arguments.key} goes on with these tasks, and repeats none.")
            raise click.exceptions.Exit(exits.INTERRUPTED if code is None else code)


async def _run_each(reach: Reach, arguments: Arguments, payloads: dict[int, Any], as_json: bool) -> int:
    """Print a line for each task, in the order of the input, and return the exit code."""
    ids: list[str] = []
    with progress("Submitting", len(payloads)) as bar:
        async for page in arguments.submit(reach, payloads):
            ids += page
            bar.advance(len(page))
    codes = []
    outcome_of = outcome_in_session if arguments.session else outcome

    async def line_of(number: int, id: str) -> str:
        record: dict[str, Any] = {"line": number, "task_id": id, "state": State.COMPLETED, "result": None}
        try:
            record["result"] = await outcome_of(reach, reach.task(id))
        except (CallFailed, NeedsReview) as error:
            codes.append(exits.code_of(error))
            say(f"Line {number}: {error}")
            record |= {"state": (await reach.task(id).status()).state, "reason": error.reason}
        bar.advance(1)
        if as_json:
            return to_json(record, indent=0)
        return "" if "reason" in record else await readable(reach, id, arguments.agent, record["result"], indent=0)

    with progress("Running", len(ids)) as bar:
        async for lines in in_order(line_of(number, id) for number, id in zip(payloads, ids, strict=True)):
            bar.write("".join(line.removesuffix("\n") + "\n" for line in lines))
    if codes:
        say(exits.tally(codes + [exits.DONE] * (len(ids) - len(codes))))
    return exits.worst(codes)
