"""The hooks this package implements. Neither imports Pydantic AI, which takes a second."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from reach_core import hookimpl

if TYPE_CHECKING:
    from reach_core import Agent
    from reach_core.extend import Service


@hookimpl
def reach_agents() -> list[Agent[Any, Any]]:
    from reach_pydantic_ai.approval import tool_approval

    return [tool_approval]


@hookimpl
def reach_services() -> list[Service]:
    from reach_pydantic_ai.approval import serve_approvals

    return [serve_approvals]
