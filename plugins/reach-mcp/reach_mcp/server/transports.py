"""Carries the protocol over stdio, or over HTTP on loopback. Each serves until `stopped` returns."""

import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from secrets import compare_digest
from typing import Any, TextIO

import anyio
import uvicorn
from mcp.server import Server
from mcp.server.stdio import stdio_server
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from reach_core import UsageError

_Stopped = Callable[[], Awaitable[object]]
_LOOPBACK = "127.0.0.1"


def reserve_stdin() -> TextIO:
    """Keep stdin for the protocol. Agents, and the commands that they start, find theirs empty."""
    reserved = os.fdopen(os.dup(0), encoding="utf-8", errors="replace")
    with open(os.devnull) as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    return reserved


async def serve_stdio(server: Server[Any], stdin: TextIO, stdout: TextIO, stopped: _Stopped) -> None:
    """It also ends when the client closes stdin."""

    async def read_lines() -> AsyncIterator[str]:
        """The SDK's own reader cannot be cancelled while it waits for a line."""
        while line := await anyio.to_thread.run_sync(stdin.readline, abandon_on_cancel=True):
            yield line

    async def serve() -> None:
        lines: Any = read_lines()
        async with stdio_server(lines, anyio.wrap_file(stdout)) as (read, write):
            await server.run(read, write, server.create_initialization_options())
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(serve)
        await stopped()
        tasks.cancel_scope.cancel()


def listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise UsageError(f"cannot listen on port {port}: {error.strerror}; choose another with --port") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def serve_http(
    server: Server[Any], listener: socket.socket, stopped: _Stopped, *, token: str, largest_body: int
) -> None:
    """On loopback the SDK checks `Host` and `Origin`, so a web page cannot reach the server."""
    app = server.streamable_http_app(host=_LOOPBACK, max_request_body_size=largest_body)
    config = uvicorn.Config(
        _behind_token(app, token),
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        lifespan="on",
        ws="none",
        timeout_graceful_shutdown=1,
    )
    http = _WithoutSignals(config)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(http.serve, [listener])
        await stopped()
        http.should_exit = True


class _WithoutSignals(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # they are the worker's


def _behind_token(app: ASGIApp, token: str) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not compare_digest(given.encode(), token.encode()):
                refusal = PlainTextResponse("This needs the server's token.", 401, {"WWW-Authenticate": "Bearer"})
                return await refusal(scope, receive, send)
        return await app(scope, receive, send)

    return guarded
