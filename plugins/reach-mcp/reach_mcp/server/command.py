"""`reach mcp`."""

import os
import re

import click

from reach_core import Reach
from reach_core.cli import Stop, load_config, serves, started, stdout, unless

_TOKEN = "REACH_MCP_TOKEN"
_ENVELOPE_BYTES = 65_536


@click.command()
@click.option("--agent", "agents", metavar="NAME", multiple=True, required=True, help="A tool. Can be repeated.")
@click.argument("more", metavar="[NAME]...", nargs=-1)
@click.option("--http", is_flag=True, help=f"Listen on 127.0.0.1, behind the token in ${_TOKEN}, instead of stdio.")
@click.option("--port", type=click.IntRange(0, 65_535), help="For --http. The default is 8765; 0 takes any free one.")
@click.option("--ask-caller", is_flag=True, help="Put the questions of ctx.ask to the client. Never approvals.")
@serves
async def mcp(agents: tuple[str, ...], more: tuple[str, ...], http: bool, port: int | None, ask_caller: bool) -> None:
    """Serve the named agents, and no others, as the tools of an MCP server.

    Their tasks run in this process, and in any worker on the same store.
    """
    from reach_mcp.server import transports
    from reach_mcp.server.requests import AgentServer
    from reach_mcp.server.tools import tools_for

    if port is not None and not http:
        raise click.UsageError("--port goes with --http.")
    token = _read_token() if http else ""
    stdin = transports.reserve_stdin()  # before `apps` are imported
    async with Reach(config=load_config(quiet=True)) as reach:
        await reach.serve(reach.installed.values(), tasks=[])
        tools = await tools_for(reach, agents + more)
        server = AgentServer(reach, tools, token=token, ask_caller=ask_caller)
        started()
        stop = Stop()

        async def stopped() -> None:
            await stop.drain.wait()
            await unless(stop.hurry, server.drain(reach.config.worker.drain))

        if http:
            with transports.listen(8765 if port is None else port) as listener:
                click.echo("The MCP server is at http://{}:{}/mcp".format(*listener.getsockname()), err=True)
                largest_body = reach.config.limits.payload_bytes + _ENVELOPE_BYTES
                await transports.serve_http(server.server, listener, stopped, token=token, largest_body=largest_body)
        else:
            await transports.serve_stdio(server.server, stdin, stdout(), stopped)
        # A client that has closed stdin sends a signal next, and kills soon after, so that one signal is enough.
        await unless(stop.hurry if stop.drain.is_set() else stop.drain, reach.stop_serving())


def _read_token() -> str:
    """Taken out of the environment, so that the commands that agents start do not inherit it."""
    token = os.environ.pop(_TOKEN, "").strip()
    if not re.fullmatch(r"[!-~]{16,}", token):
        example = 'python -c "import secrets; print(secrets.token_urlsafe())"'
        raise click.UsageError(f"--http needs 16 or more ASCII characters, without spaces, in {_TOKEN}. Try: {example}")
    return token
