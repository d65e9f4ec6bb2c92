"""What `tools=` holds today, and how a model is told of it."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_json

from reach_core import Agent, Context, Profile, UsageError
from reach_core.builtin.models.conversation.function_tools import (
    UNTYPED,
    Function,
    Signature,
    description_of,
    name_of,
    signature_of,
)
from reach_core.builtin.models.output.faithful import Document, FaithfulValidator
from reach_core.extend import digest, exchanges

_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_LONGEST_NAME = 64


class Toolbox:
    def __init__(self, tools: Sequence[object], served: Mapping[str, Agent[Any, Any]]) -> None:
        if not isinstance(tools, Sequence) or isinstance(tools, str):
            raise UsageError("tools= takes a list")
        self.by_name: dict[str, Function | Agent[Any, Any] | str] = {}
        self._served = served
        self._signatures: dict[str, Signature] = {}
        for tool in tools:
            if isinstance(tool, str | Agent):
                name = tool if isinstance(tool, str) else tool.name
            elif callable(tool):
                name = name_of(tool)
            else:
                raise UsageError(f"a tool is a function, an agent or an agent's name, not {type(tool).__name__}")
            if name in self.by_name:
                raise UsageError(f"two tools are named {name!r}: leave one out, or give it another `__name__`")
            self.by_name[name] = tool

    def function(self, name: str) -> Function | None:
        """`None` if a deploy has taken it away since the model was told of it."""
        tool = self.by_name.get(name)
        return None if isinstance(tool, str | Agent) else tool

    def signature(self, name: str, function: Function) -> Signature:
        if name not in self._signatures:
            self._signatures[name] = signature_of(function)
        return self._signatures[name]

    def check_payload(self, name: str, payload: object, arguments: Document) -> None:
        """Raise pydantic's `ValidationError` if the agent would read something other than what the model wrote.

        That can be known only where the agent's code is.
        """
        if (agent := self._code_of(name)) and agent.input.annotation not in (Any, UNTYPED):
            _validator_of(agent).validate(payload, arguments)

    def as_input(self, name: str, payload: object) -> object:
        """The payload, with bytes in the place of the base64 that the tool's schema asked the model for."""
        agent = self._code_of(name)
        if agent and b'"base64url"' in agent.input.schema_as_json:
            return agent.input.decode(to_json(payload), "the input")
        return payload

    def _code_of(self, name: str) -> Agent[Any, Any] | None:
        tool = self.by_name.get(name)
        return tool if isinstance(tool, Agent) else self._served.get(name)

    def agent(self, name: str) -> Agent[Any, Any] | str:
        tool = self.by_name.get(name)
        return tool if isinstance(tool, Agent) else name

    async def describe(self, ctx: Context) -> list[exchanges.GivenTool]:
        """The tools as the model is told of them. Their order is kept, since providers cache how a request begins."""
        given: dict[str, exchanges.GivenTool] = {}
        for name, tool in self.by_name.items():
            if not isinstance(tool, str | Agent):
                given[name] = exchanges.GivenTool(name, description_of(tool), self.signature(name, tool).schema, name)
                continue
            profile = await ctx.describe(tool)
            if (members := profile.inner) is None:
                given[name] = _agent_as_tool(profile, self._code_of(name))
            else:  # a group, such as an MCP server
                given |= {member: _agent_as_tool(await ctx.describe(member), None) for member in members}
        _fit_names(list(given.values()))
        return list(given.values())


@lru_cache(maxsize=256)
def _validator_of(agent: Agent[Any, Any]) -> FaithfulValidator:
    return FaithfulValidator(TypeAdapter(agent.input.annotation))


def _agent_as_tool(profile: Profile, agent: Agent[Any, Any] | None) -> exchanges.GivenTool:
    """`agent` is `None` if its code is elsewhere, and so the name of its parameter is not known."""
    while agent and agent.stages and isinstance(first := agent.stages[0], Agent):
        agent = first
    schema = dict(profile.input_schema)
    definitions = schema.pop("$defs", {})
    choices = schema.get("anyOf", [schema])
    is_optional = {"type": "null"} in choices or not schema
    payload, *others = [choice for choice in choices if choice != {"type": "null"}] or [{}]
    payload = definitions.get(payload.get("$ref", "").rpartition("/")[2], payload)

    argument = None
    if payload.get("type") == "object" and not others:
        parameters = {"properties": {}, **payload}
    elif agent and agent.function and not agent.parameter:
        parameters = {"type": "object", "properties": {}}
    else:
        argument = agent.parameter.name if agent and agent.parameter else "input"
        parameters = {"type": "object", "properties": {argument: schema}, "required": [] if is_optional else [argument]}
    if definitions:
        parameters["$defs"] = definitions
    return exchanges.GivenTool(profile.name, profile.description, parameters, profile.name, True, argument)


def _fit_names(tools: list[exchanges.GivenTool]) -> None:
    """Give each tool a name that providers accept, and that no other has."""
    plain = {tool.own_name: _NOT_IN_A_NAME.sub("_", tool.own_name)[:_LONGEST_NAME] for tool in tools}
    counts = Counter(plain.values())
    for tool in tools:
        tool.name = plain[tool.own_name]
        if counts[tool.name] > 1 and tool.name != tool.own_name:
            tool.name = f"{tool.name[: _LONGEST_NAME - 9]}_{digest(tool.own_name)[:8]}"
