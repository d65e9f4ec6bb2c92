"""One connection to a server, from its opening to its end.

The SDK's client must be closed by the task that opened it. So a task of the connection's own holds it, and calls only
borrow it. A connection is never mended: it *retires*, later requests get a new one, and it closes once the requests
that it already has are over.
"""

import asyncio
import contextvars
import math
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from typing import Any, Self

import anyio
import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from reach_core import Config
from reach_mcp.client.settings import ServerSettings, ServerUnavailable


class Connection:
    def __init__(
        self, name: str, settings: ServerSettings, config: Config, *, on_closed: Callable[[Self], None]
    ) -> None:
        self.is_retired = False
        self._name = name
        self._settings = settings
        self._config = config
        self._client: Client | None = None
        self._problem = f"no answer within connect_timeout = {settings.connect_timeout:g} s"
        self._borrowers = 0
        self._has_tried = asyncio.Event()
        self._should_close = asyncio.Event()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + settings.connect_timeout)
        # In an empty context, or the task would belong to the call that happened to come first, and end with it.
        self._holder = asyncio.create_task(self._hold(), context=contextvars.Context())
        self._holder.add_done_callback(lambda _: on_closed(self))

    @asynccontextmanager
    async def borrow(self) -> AsyncIterator[Client]:
        """Raises `ServerUnavailable` if the connection could not be opened, in which case nothing was sent."""
        self._borrowers += 1
        try:
            await self._has_tried.wait()
            if not self._client:
                raise ServerUnavailable(f"cannot connect to the MCP server {self._name}: {self._problem}")
            yield self._client
        finally:
            self._borrowers -= 1
            self._close_if_unused()

    def retire(self) -> None:
        self.is_retired = True
        self._close_if_unused()

    async def close(self) -> None:
        """End it now, and wait until its process has gone."""
        self.is_retired = True
        self._should_close.set()
        if not self._has_tried.is_set():
            self._problem = "its worker has stopped"
            self._scope.cancel()
        await asyncio.wait([self._holder])

    def _close_if_unused(self) -> None:
        if self.is_retired and not self._borrowers:
            self._should_close.set()

    async def _hold(self) -> None:
        transport = self._over_stdio() if self._settings.command else self._over_http()
        identity = types.Implementation(name="agent-reach", version=version("reach-mcp"))
        try:
            with self._scope:
                # A tool that has run must not count as failed because its result strays from its own schema.
                async with Client(transport, client_info=identity, cache=None, validate_tool_results=False) as client:
                    self._scope.deadline = math.inf
                    self._client = client
                    self._has_tried.set()
                    await self._should_close.wait()
        except Exception as error:
            self._problem = self._settings.redact(explain(error))
        finally:
            self._client, self.is_retired = None, True
            self._has_tried.set()

    @asynccontextmanager
    async def _over_stdio(self) -> AsyncIterator[Any]:
        """The SDK does not tell when a server has died, so its messages pass through here, where their end shows."""
        program, *arguments = self._settings.command or []
        process = StdioServerParameters(
            command=program,
            args=arguments,
            env=self._settings.environment(),
            cwd=self._config.root / self._settings.cwd,
        )
        relayed, received = anyio.create_memory_object_stream[Any]()

        async def relay(messages: Any) -> None:
            with relayed, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in messages:
                    await relayed.send(message)
            self.retire()

        with relayed, received:
            pipes = stdio_client(process, errlog=sys.__stderr__ or sys.stderr)  # a notebook's stderr is no file
            async with pipes as (read, write), anyio.create_task_group() as tasks:
                tasks.start_soon(relay, read)
                yield received, write
                tasks.cancel_scope.cancel()

    @asynccontextmanager
    async def _over_http(self) -> AsyncIterator[Any]:
        # The HTTP client sets no limits, since each tool's agent has its `timeout` and `concurrency`.
        http = httpx2.AsyncClient(
            headers=self._settings.headers(),
            timeout=httpx2.Timeout(None, connect=self._settings.connect_timeout),
            limits=httpx2.Limits(max_connections=None),
            event_hooks={"response": [self._note_refusal]},
        )
        transport = streamable_http_client(
            self._settings.url or "",
            http_client=http,
            keep_open_on_network_error=True,
            max_sse_event_size=3 * self._config.limits.payload_bytes,  # a result comes as text and as structure
        )
        async with http, transport as streams:
            yield streams

    async def _note_refusal(self, response: httpx2.Response) -> None:
        """The SDK's error would not say that the credentials are the cause."""
        if response.status_code in (401, 403) and response.request.method == "POST":
            raise Refused(f"HTTP {response.status_code}: check token_env and headers_env")


class Refused(httpx2.RequestError):
    """The server has refused a request's credentials. As a `RequestError`, it ends that request and no other."""


def explain(error: BaseException) -> str:
    """The first cause, in words that hold neither the URL nor a header."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error.__cause__, httpx2.RequestError):
        error = error.__cause__
    if isinstance(error, httpx2.RequestError) and not isinstance(error, Refused):
        return type(error).__name__
    return str(error) or type(error).__name__
