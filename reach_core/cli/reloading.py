"""`reach worker --reload`: runs the worker in other processes, and replaces them after each edit.

This process imports none of the project's code, so no mistake in that can end it.
"""

import asyncio
from collections.abc import Sequence
from pathlib import Path

import click

from reach_core.cli import exits
from reach_core.cli.commands import load_config
from reach_core.cli.edits import Edits
from reach_core.cli.output import say
from reach_core.cli.serving import Stop, unless
from reach_core.cli.supervisor import Supervisor
from reach_core.config import Lane
from reach_core.config_file import find_config_file
from reach_core.errors import ConfigError


async def serve_and_reload(lanes: Sequence[Lane], options: list[str], stop: Stop) -> None:
    file = find_config_file(click.get_current_context().find_root().params.get("config"))
    file = (file or Path("reach.toml")).resolve()
    while not stop.drain.is_set():
        edits = Edits([file], _folders_of_project(file.parent))  # before the worker reads them, so none is missed
        drain = asyncio.Event()
        serving = asyncio.create_task(_serve(lanes, options, drain, stop.hurry))
        if edited := await unless(stop.drain, edits.wait()):
            others = f" and {len(edited) - 1} more" if len(edited) > 1 else ""
            say(f"Restarting after an edit to {edited[0].name}{others}.")
        drain.set()
        await serving


async def _serve(lanes: Sequence[Lane], options: list[str], drain: asyncio.Event, hurry: asyncio.Event) -> None:
    try:
        await Supervisor(load_config().worker.processes, lanes, options, drain=drain, hurry=hurry).run()
    except ConfigError as error:
        say(exits.explain(error))
    if not drain.is_set():
        say("The worker cannot start. Waiting for an edit.")


def _folders_of_project(root: Path) -> list[Path]:
    """The folder of `reach.toml`, and those of `apps` that lie outside it."""
    try:
        apps = load_config().apps
    except ConfigError:  # which `_serve` reports
        apps = ()
    folders = {(root / app).resolve().parent for app in apps if app.endswith(".py")}
    return [root, *(folder for folder in folders if not folder.is_relative_to(root))]
