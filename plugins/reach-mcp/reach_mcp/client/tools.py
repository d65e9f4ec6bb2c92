"""A server's tools as agents: their names, options and checks, and what a failed request leads to."""

import asyncio
import re
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, NoReturn

import httpx2
from jsonschema import Draft202012Validator
from jsonschema.exceptions import UnknownType, best_match
from jsonschema.validators import validator_for
from mcp import types
from mcp.shared.exceptions import MCPError, SessionNotFoundError
from pydantic import AfterValidator
from referencing import Registry
from referencing.exceptions import Unresolvable

from reach_core import Agent, AgentOptions, Code, ConfigError, Context, Failure
from reach_core.extend import EffectKind, digest, effect, get_logger, suggest
from reach_mcp.client.connection import Refused, explain
from reach_mcp.client.servers import Server, ServerAgent
from reach_mcp.client.settings import ServerUnavailable
from reach_mcp.content import from_tool_result, text_of

_UNANSWERED = EffectKind("mcp", if_unmatched="redo")
_NEVER_ARRIVED = (httpx2.ConnectError, httpx2.ConnectTimeout, Refused)
_REJECTIONS = (
    types.INVALID_PARAMS,
    types.INVALID_REQUEST,
    types.METHOD_NOT_FOUND,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
)
"""The errors with which a server says that it will never accept the request."""


class _NoResult(ServerUnavailable):
    """A request was sent, so the tool may have run."""


async def discover_tools(server: Server) -> list[Agent[Any, Any]]:
    agents: dict[str, Agent[Any, Any]] = {}
    for tool in await _list_tools(server):
        name = re.sub(r"[^\w.-]", "_", f"{server.name}.{tool.name}")[:100]
        if name in agents:
            get_logger().warning(f"the tool {tool.name!r} is left out, since another is already the agent {name}")
        else:
            agents[name] = _tool_agent(server, tool, name)
    _check_tables(server, list(agents))
    return list(agents.values())


async def _list_tools(server: Server) -> list[types.Tool]:
    connection = server.connection()
    async with connection.borrow() as client:
        try:
            async with asyncio.timeout(server.settings.connect_timeout):
                page = await client.list_tools()
                tools = list(page.tools)
                while page.next_cursor:
                    page = await client.list_tools(cursor=page.next_cursor)
                    tools += page.tools
                return tools
        except Exception as error:
            connection.retire()
            problem = server.settings.redact(explain(error))
            raise ServerUnavailable(f"the MCP server {server.name} did not list its tools: {problem}") from None


def _check_tables(server: Server, names: list[str]) -> None:
    """A tool whose table is misspelt, or which the server has renamed, would run without its `approval`."""
    for table in server.config.agents:
        if table.startswith(f"{server.name}.") and table not in (*names, *server.config.served_elsewhere):
            problem = f'[agents."{table}"] names no tool of the MCP server {server.name}'
            raise ConfigError(f"configuration: {problem}{suggest(table, names)}")


def _tool_agent(server: Server, tool: types.Tool, name: str) -> ServerAgent:
    async def call_tool(ctx: Context, arguments: Any = None) -> Any:
        try:
            result = await _send(server, tool.name, arguments or {})
        except _NoResult as error:
            if not ctx.config.options(name, agent.options, None).repeatable:
                await _leave_to_a_person(ctx, name, str(error))
            raise
        if result.is_error:
            raise Failure(server.settings.redact(text_of(result)) or "the tool failed, and did not say why")
        return server.settings.redact(from_tool_result(result))

    # An empty registry, so that a `$ref` in a server's schema is never fetched.
    validator = validator_for(tool.input_schema, Draft202012Validator)(tool.input_schema, registry=Registry())
    agent = ServerAgent(
        server,
        call_tool,
        name=name,
        description=server.settings.redact(tool.description or tool.title or tool.name),
        input=Annotated[Any, AfterValidator(partial(_check_arguments, validator))],
        input_schema=server.settings.redact(tool.input_schema),
        output=Any,
        output_schema=server.settings.redact(tool.output_schema),
        source=digest([tool.name, tool.input_schema, tool.output_schema]),
        **_options(server, tool),
    )
    return agent


def _options(server: Server, tool: types.Tool) -> dict[str, Any]:
    hints = tool.annotations or types.ToolAnnotations()
    options: dict[str, Any] = {} if hints.read_only_hint or hints.idempotent_hint else {"repeatable": False}
    for table in filter(None, [server.settings, server.config.agents.get(server.name)]):
        options |= table.model_dump(include=set(AgentOptions.model_fields), exclude_unset=True)
    return options


def _check_arguments(validator: Any, arguments: Any) -> Any:
    """What cannot be checked here, such as a pattern that only JavaScript reads, is left to the server."""
    with suppress(re.error, UnknownType, Unresolvable):
        if error := best_match(validator.iter_errors({} if arguments is None else arguments)):
            raise ValueError(f"at {error.json_path}, {error.message[:200]}")
    return arguments


async def _send(
    server: Server, tool: str, arguments: dict[str, Any], *, is_resent: bool = False
) -> types.CallToolResult:
    connection = server.connection()
    async with connection.borrow() as client:
        try:
            return await client.call_tool(tool, arguments)
        except Exception as error:
            problem = server.settings.redact(explain(error))
            has_lost_session = isinstance(error, SessionNotFoundError)
            if isinstance(error, MCPError) and error.code in _REJECTIONS and not has_lost_session:
                raise Failure(problem) from None
            if server.settings.url:
                connection.retire()  # a server that has restarted has more than one way to say so
            if has_lost_session and not is_resent:
                return await _send(server, tool, arguments, is_resent=True)
            if has_lost_session or isinstance(error.__cause__, _NEVER_ARRIVED):
                raise ServerUnavailable(f"cannot reach the MCP server {server.name}: {problem}") from None
            raise _NoResult(f"the MCP server {server.name} gave no result: {problem}") from None


async def _leave_to_a_person(ctx: Context, name: str, problem: str) -> NoReturn:
    async with effect(ctx, _UNANSWERED, name) as entry:
        reason = f"{problem}. The tool may have run, and is not repeatable: a retry starts it again"
        await entry.review(reason, code=Code.INTERRUPTED)
    raise AssertionError("`review` does not return")
