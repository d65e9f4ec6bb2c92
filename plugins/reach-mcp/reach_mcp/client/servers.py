"""Each `[mcp.X]` is a group of agents. Nothing here imports the SDK, or connects, before a tool is needed."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

from reach_core import Agent, Config, Context, Reach
from reach_core.extend import Host
from reach_mcp.client.settings import ServerSettings, ServerTables

if TYPE_CHECKING:
    from reach_mcp.client.connection import Connection


class Server:
    """One configured server, and its connections."""

    def __init__(self, name: str, settings: ServerSettings, config: Config) -> None:
        self.name = name
        self.settings = settings
        self.config = config
        self.stays_connected = False
        """True in a worker. Any other process only lists the tools, and has no service that would close up."""
        self._current: Connection | None = None
        self._connections: set[Connection] = set()

    async def discover(self) -> list[Agent[Any, Any]]:
        await asyncio.to_thread(import_module, "mcp")  # slow enough to hold up the worker's other calls
        from reach_mcp.client.tools import discover_tools

        try:
            return await discover_tools(self)
        finally:
            if not self.stays_connected:
                await self.disconnect()

    def connection(self) -> Connection:
        """The connection for a new request, which is a new one if the last has ended."""
        from reach_mcp.client.connection import Connection

        if not self._current or self._current.is_retired:
            self._current = Connection(self.name, self.settings, self.config, on_closed=self._connections.discard)
            self._connections.add(self._current)
        return self._current

    async def disconnect(self) -> None:
        await asyncio.gather(*(connection.close() for connection in self._connections))


class ServerAgent(Agent[Any, Any]):
    """The group of a server's tools, or one of them."""

    def __init__(self, server: Server, function: Any, **options: Any) -> None:
        super().__init__(function, **options)
        self.server = server


def configured_servers(config: Config) -> list[Agent[Any, Any]]:
    tables = config.section("mcp", ServerTables).root
    return [_group(Server(name, settings, config)) for name, settings in tables.items()]


def _group(server: Server) -> ServerAgent:
    async def list_tools(ctx: Context) -> list[str]:
        return list((await ctx.describe(server.name)).inner or ())

    description = f"Lists the tools of the MCP server {server.name}."
    return ServerAgent(server, list_tools, name=server.name, description=description, discover=server.discover)


@asynccontextmanager
async def keep_connections(reach: Reach) -> AsyncIterator[None]:
    """Keep each connection from its first use until the worker stops."""
    servers = {agent.server for agent in Host(reach).agents.values() if isinstance(agent, ServerAgent)}
    for server in servers:
        server.stays_connected = True
    try:
        yield
    finally:
        for server in servers:
            server.stays_connected = False
        await asyncio.gather(*(server.disconnect() for server in servers))
