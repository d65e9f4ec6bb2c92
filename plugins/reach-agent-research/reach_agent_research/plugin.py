"""The entry point."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from reach_core import hookimpl

if TYPE_CHECKING:
    from reach_core import Agent, Config


@hookimpl
def reach_agents(config: Config) -> list[Agent[Any, Any]]:
    from reach_agent_research.agents import ResearchSettings, research_agents

    return research_agents(**dict(config.section("research", ResearchSettings)))
