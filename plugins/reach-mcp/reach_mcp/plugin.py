"""The hooks this package implements."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from reach_core import Command, hookimpl

if TYPE_CHECKING:
    from reach_core import Agent, Config
    from reach_core.extend import Service


@hookimpl
def reach_agents(config: Config) -> list[Agent[Any, Any]]:
    if "mcp" not in config.sections:
        return []
    from reach_mcp.client.servers import configured_servers

    return configured_servers(config)


@hookimpl
def reach_services(config: Config) -> list[Service]:
    if "mcp" not in config.sections:
        return []
    from reach_mcp.client.servers import keep_connections

    return [keep_connections]


@hookimpl
def reach_commands() -> list[Command]:
    return [Command("mcp", "Serve agents as the tools of an MCP server.", "reach_mcp.server.command:mcp")]
