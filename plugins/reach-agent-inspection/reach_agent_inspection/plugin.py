"""The entry point."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from reach_core import Command, hookimpl

if TYPE_CHECKING:
    from reach_core import Agent, Config
    from reach_core.extend import Service


@hookimpl
def reach_agents(config: Config) -> list[Agent[Any, Any]]:
    from reach_agent_inspection.agents import build_agents

    return build_agents(config)


@hookimpl
def reach_services(config: Config) -> list[Service]:
    if "inspection" not in config.sections:
        return []
    from reach_agent_inspection.history import open_history
    from reach_agent_inspection.settings import InspectionSettings

    name = config.section("inspection", InspectionSettings).history
    return [partial(open_history, name)] if name else []


@hookimpl
def reach_commands() -> list[Command]:
    target = "reach_agent_inspection.commands:forget_tickets"
    return [Command("forget-tickets", "Delete the inspection's history.", target)]
