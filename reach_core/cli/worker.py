"""`reach worker`."""

import os
import threading

import click

from reach_core.cli.commands import load_config
from reach_core.cli.output import write
from reach_core.cli.reloading import serve_and_reload
from reach_core.cli.serving import Stop, serves, started, unless
from reach_core.cli.supervisor import Supervisor
from reach_core.client.reach import Reach
from reach_core.config import LANES, Lane
from reach_core.errors import ConfigError
from reach_core.logs import get_logger


@click.command()
@click.option(
    "--lane",
    "lanes",
    type=click.Choice(LANES, case_sensitive=False),
    multiple=True,
    help="Serve only this lane. Can be repeated.",
)
@click.option("--agent", "agents", metavar="NAME", multiple=True, help="Serve only this agent. Can be repeated.")
@click.option("--concurrency", type=click.IntRange(min=1), metavar="N", help="Calls at once, per agent and process.")
@click.option("--reload", is_flag=True, help="Restart on edits to Python files and reach.toml, for development.")
@click.option("--supervised", is_flag=True, hidden=True)
@serves
async def worker(
    lanes: tuple[Lane, ...], agents: tuple[str, ...], concurrency: int | None, reload: bool, supervised: bool
) -> None:
    """Serve the agents of `apps` and of the installed plugins.

    Ctrl-C or SIGTERM lets running calls finish for up to [worker] drain, and hands back the rest. A second one hands
    them back at once.
    """
    stop = Stop()
    served = [lane for lane in LANES if lane in (lanes or LANES)]
    options = [f"--agent={agent}" for agent in agents] + ([f"--concurrency={concurrency}"] if concurrency else [])
    if reload:
        started()
        await serve_and_reload(served, options, stop)
        return
    config = load_config()
    if supervised:
        _obey_supervisor(stop)
    elif config.worker.processes:
        started()
        supervisor = Supervisor(config.worker.processes, served, options, drain=stop.drain, hurry=stop.hurry)
        raise click.exceptions.Exit(await supervisor.run())
    log = get_logger().bind(pid=os.getpid())
    async with Reach(config=config) as reach:
        if not (names := list(agents or reach.installed)):
            raise ConfigError('there is no agent to serve: list your files in reach.toml, as apps = ["my_agents.py"]')
        await reach.serve(names, lanes=served, concurrency=concurrency)
        started()
        log.info("worker started", agents=names, lanes=served)
        if supervised:
            write("ready")
        await stop.drain.wait()
        log.info("worker draining", seconds=config.worker.drain)
        await unless(stop.hurry, reach.stop_serving())
    log.info("worker stopped")


def _obey_supervisor(stop: Stop) -> None:
    """Each byte on stdin asks to stop, and so does its end, which is how the supervisor's death shows on any system."""
    orders = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # agents and their commands must not read them

    def listen() -> None:
        while os.read(orders, 1):
            stop.request("supervisor")
        stop.request("orphaned")

    threading.Thread(target=listen, name="reach-supervisor", daemon=True).start()
