"""How a caller names a task, so that it can reach its own and no others.

A task's id would not do: ids are in logs and notices, and name the tasks of `reach submit` too. A *handle* is the
agent's name and a random secret, which only the caller is told. The task is stored under a digest of that secret and
of the server's token. So a handle needs no record of its own, outlasts a restart, and is no use with another token.
"""

import secrets
from collections.abc import Mapping
from typing import Any

from mcp import MCPError, types

from reach_core import CallFailed, Reach, Task
from reach_core.extend import Host, digest
from reach_mcp.content import to_tool_result, tool_error
from reach_mcp.server.tools import AgentTool

CALLER = "the MCP caller"
"""Who has acted, in the trace."""


class Handles:
    def __init__(self, reach: Reach, tools: Mapping[str, AgentTool], token: str) -> None:
        self._reach = reach
        self._tools = tools
        self._token = token

    async def submit(self, agent: str, payload: Any) -> tuple[str, Task[Any]]:
        secret = secrets.token_hex(16)
        task = await self._reach.submit(agent, payload, key=self._key(secret))
        return f"{agent}:{secret}", self._reach.task(task.id)

    async def find(self, handle: str) -> Task[Any]:
        agent, _, secret = handle.partition(":")
        task = await self._reach.find(agent, self._key(secret)) if agent in self._tools else None
        if not task:
            raise MCPError(types.INVALID_PARAMS, "There is no such task.")
        Host(self._reach).serve_task(task.id)  # the process that submitted it may be gone
        return task

    async def result(self, handle: str, task: Task[Any]) -> types.CallToolResult:
        """Wait for the task's end, however long it spends in review."""
        tool = self._tools[handle.partition(":")[0]]
        try:
            return to_tool_result(await task.result(wait_for_review=True), may_hold_files=tool.may_return_files)
        except CallFailed as error:
            return tool_error(error.reason)

    def _key(self, secret: str) -> str:
        return f"mcp-{digest([self._token, secret])}"
