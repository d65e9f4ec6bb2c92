"""The hooks this package implements."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from reach_core import hookimpl

if TYPE_CHECKING:
    from reach_core import Agent, Config
    from reach_core.extend import Service


@hookimpl
def reach_agents(config: Config) -> list[Agent[Any, Any]]:
    if "gateway" not in config.sections:
        return []
    from reach_gateway.wrapping import configured_agents

    return configured_agents(config)


@hookimpl
def reach_hookspecs() -> list[object]:
    from reach_gateway import hookspecs

    return [hookspecs]


@hookimpl
def reach_services() -> list[Service]:
    from reach_gateway.model_access import model_access
    from reach_gateway.turns import taking_turns

    return [model_access, taking_turns]
