"""An agent as a tool. A tool's arguments are always an object, and an agent's payload may be anything."""

import json
from dataclasses import dataclass
from typing import Any

from mcp import types

from reach_core import InvalidPayload, Profile, Reach
from reach_core.cli import Intake


@dataclass(frozen=True)
class AgentTool:
    listing: types.Tool
    intake: Intake
    is_spread: bool
    """Whether the arguments are the payload's fields. If not, the payload is the one argument, or there is none."""
    may_return_files: bool
    """False if its result has a type without `File` in it, so that a record with the same fields stays a record."""

    def payload(self, arguments: dict[str, Any]) -> Any:
        """Raises `UsageError` unless the agent accepts these arguments."""
        if self.is_spread:
            return self.intake.from_json(json.dumps(arguments).encode())
        schema = self.listing.input_schema
        for name in arguments.keys() - schema["properties"].keys():
            raise InvalidPayload(f"{self.listing.name} has no argument {name[:80]!r}")
        for name in schema.get("required", []):
            if name not in arguments:
                raise InvalidPayload(f"{self.listing.name} needs the argument {name!r}")
        return self.intake.from_json(json.dumps(next(iter(arguments.values()), None)).encode())


async def tools_for(reach: Reach, names: tuple[str, ...]) -> dict[str, AgentTool]:
    """A group's name, such as an MCP server's, stands for its inner agents. No other name brings any with it."""
    tools = {}
    for name in names:
        inner = (await reach.describe(name)).inner
        for each in [name] if inner is None else inner:
            tools[each] = await _tool(reach, await reach.describe(each))
    return tools


async def _tool(reach: Reach, profile: Profile) -> AgentTool:
    first = await _first_stage(reach, profile)
    is_spread = first.input_schema.get("type") == "object"
    schema = first.input_schema if is_spread else _as_one_argument(reach, first)
    listing = types.Tool(name=profile.name, description=profile.description or profile.name, input_schema=schema)
    output = profile.output_schema
    may_return_files = not output or "File" in (output.get("title"), *output.get("$defs", ()))
    return AgentTool(listing, await Intake.of(reach, profile.name), is_spread, may_return_files)


async def _first_stage(reach: Reach, profile: Profile) -> Profile:
    """A pipeline has no schema of its own if it knows its first stage only by name."""
    seen = set()
    while profile.stages and not profile.input_schema and profile.name not in seen:
        seen.add(profile.name)
        profile = await reach.describe(profile.stages[0])
    return profile


def _as_one_argument(reach: Reach, profile: Profile) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": "object", "properties": {}, "additionalProperties": False}
    agent = reach.installed.get(profile.name)
    if agent and not agent.stages:
        if not agent.parameter:
            return schema
        name, is_required = agent.parameter.name, agent.parameter.default is agent.parameter.empty
    else:
        name, is_required = "input", "type" in profile.input_schema
    schema["properties"][name] = payload = dict(profile.input_schema)
    if "$defs" in payload:
        schema["$defs"] = payload.pop("$defs")  # a `$ref` starts from the root
    if is_required:
        schema["required"] = [name]
    return schema
