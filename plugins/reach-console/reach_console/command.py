"""`reach console`."""

import secrets
import signal
import socket
from urllib.parse import urlencode

import click

from reach_console.app import Server, create_app
from reach_console.settings import ConsoleSettings
from reach_core import ConfigError
from reach_core.cli import asynchronous, open_reach


@click.command()
@click.option("--port", type=click.IntRange(0, 65_535), help="Overrides [console] port. 0 takes any free one.")
@asynchronous
async def console(port: int | None) -> None:
    """Serve the web console and the JSON API."""
    reach = open_reach()
    settings = reach.config.section("console", ConsoleSettings)
    token = settings.token.get_secret_value() if settings.token else secrets.token_urlsafe(24)
    with _listen(settings.host, settings.port if port is None else port) as listener:
        async with reach:
            await reach.overview.agents()  # imports `apps`: a broken one is reported now, and not by the first page
            server = Server(create_app(reach, settings, token))
            for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises it again, which would leave the store open
                signal.signal(number, server.handle_exit)
            query = "" if settings.token else "?" + urlencode({"token": token})
            click.echo(f"The console is at {_address(listener)}{settings.prefix}/{query}", err=True)
            await server.serve([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        hint = "choose another with --port, or check [console] host"
        raise ConfigError(f"cannot listen on {host}, port {port}: {error.strerror}; {hint}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _address(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    host = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{host}:{port}"
