"""Putting a tool call to a person. It waits as a call of `tool_approval`, so it is an approval like any other.

A question would not do: `approve` does not answer one, and `reach mcp --ask-caller` would let the caller answer it.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict

from reach_core import Agent, CallFailed, Code, Context, Reach, UsageError, agent
from reach_core.extend import Host, digest, service

_Output = TypeVar("_Output")


class ToolRequest(BaseModel):
    """What a person is asked to approve."""

    model_config = ConfigDict(defer_build=True, extra="forbid")

    agent: str
    tool: str
    arguments: dict[str, Any]
    metadata: dict[str, Any] = {}


@agent(approval=True)
async def tool_approval(request: ToolRequest) -> ToolRequest:
    """Hold a Pydantic AI agent's tool call in review until a person approves it."""
    return request


class DurableAgent(Agent[str, _Output]):
    """What `durable` makes. A worker that serves one also serves `tool_approval`."""


class Approvals:
    def __init__(self, host: Host) -> None:
        self.host = host


@asynccontextmanager
async def serve_approvals(reach: Reach) -> AsyncIterator[Approvals]:
    host = Host(reach)
    if tool_approval.name not in host.agents and any(isinstance(each, DurableAgent) for each in host.agents.values()):
        host.add_agents([tool_approval])
    yield Approvals(host)


async def approved_arguments(ctx: Context, request: ToolRequest, call_id: str) -> dict[str, Any] | None:
    """Wait for a person. Returns the arguments as they have left them, or `None` if they deny the call."""
    if tool_approval.name not in service(ctx, Approvals).host.agents:
        raise UsageError(f"the tool {request.tool} needs approval, so this worker must also serve {tool_approval.name}")
    # The idempotency key changes when an operator edits the payload, after which no earlier approval holds.
    key = digest([ctx.idempotency_key, call_id, request.tool, request.arguments])
    try:
        approved = await ctx.call(tool_approval, request, key=key)
    except CallFailed as error:
        if error.code != Code.DISCARDED:
            raise
        return None
    return approved.arguments if approved.tool == request.tool else None
