"""`reach agents`."""

from typing import Any

import click
from msgspec import structs

from reach_core.agents.directory import Profile
from reach_core.calls.workers import WorkerStatus
from reach_core.cli.commands import asynchronous, json_option, read_config
from reach_core.cli.output import print_json, reserve_stdout, say, to_json
from reach_core.cli.table import Column, print_fields, print_table
from reach_core.client.reach import Reach
from reach_core.config import AgentOptions, suggest
from reach_core.errors import ReachError, UnknownAgent

_COLUMNS = (
    Column("agent"),
    Column("input → output", elastic=True, spare=1),
    Column("origin", spare=2),
    Column("workers", right=True),
    Column("description", elastic=True),
)
_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None", "object": "dict"}


@click.command()
@click.argument("name", required=False)
@json_option
@asynchronous
async def agents(name: str | None, as_json: bool) -> None:
    """List the agents that are installed here or that a worker has published. With NAME, describe one in full."""
    reserve_stdout()
    async with Reach(config=read_config()) as reach:
        await _discover(reach, name)
        profiles = {profile.name: profile for profile in await reach.overview.agents()}
        workers = await reach.overview.workers()
    if name and name not in profiles:
        raise UnknownAgent(f"unknown agent {name!r}{suggest(name, profiles)}")
    served = {name: _workers_of(name, profiles, workers) for name in profiles}
    if as_json:
        records = {name: structs.asdict(profile) | {"workers": served[name]} for name, profile in profiles.items()}
        print_json(records[name] if name else list(records.values()))
    elif name:
        _describe(profiles[name], served[name])
    elif profiles:
        print_table(_COLUMNS, [_row(profile, served[name]) for name, profile in profiles.items()])
    else:
        say('There are no agents yet: list your files in reach.toml, as apps = ["my_agents.py"].')


async def _discover(reach: Reach, name: str | None) -> None:
    """Find the inner agents of every group, or of the one that this name is in."""
    for agent in reach.installed.values():
        if agent.discover and (not name or name.partition(".")[0] == agent.name):
            try:
                await reach.describe(agent)
            except ReachError as error:
                say(f"The inner agents of {agent.name} cannot be listed: {error}")


def _workers_of(name: str, profiles: dict[str, Profile], workers: list[WorkerStatus]) -> list[WorkerStatus]:
    """A pipeline's workers are those that can start it."""
    for _ in profiles:  # not `while`, since a pipeline may begin with itself
        if name in profiles and profiles[name].stages:
            name = profiles[name].stages[0]
    return [worker for worker in workers if name in worker.agents]


def _row(profile: Profile, workers: list[WorkerStatus]) -> list[str]:
    types = f"{_type_name(profile.input_schema)} → {_type_name(profile.output_schema)}"
    return [profile.name, types, profile.origin, str(len(workers)), profile.description.partition("\n")[0]]


def _describe(profile: Profile, workers: list[WorkerStatus]) -> None:
    defaults, options = AgentOptions().model_dump(), profile.options[profile.priority or "normal"]
    changed = {
        key: text
        for key, value in options.items()
        if (text := to_json(value, indent=0)) != to_json(defaults.get(key), indent=0)
    }
    fields = {
        "agent": profile.name,
        "description": profile.description,
        "origin": profile.origin,
        "stages": " → ".join(profile.stages),
        "options": "\n".join(f"{key} = {text}" for key, text in changed.items()),
        "workers": "\n".join(f"{w.host}, pid {w.pid} ({', '.join(w.lanes)})" for w in workers) or "none",
        "input": to_json(profile.input_schema) if profile.input_schema else "any JSON",
        "output": to_json(profile.output_schema) if profile.output_schema else "any JSON",
    }
    print_fields(fields)


def _type_name(schema: Any) -> str:
    """A JSON Schema, about as its annotation was written."""
    match schema:
        case {"$ref": str(reference)}:
            return reference.rpartition("/")[2]
        case {"anyOf": list(choices)} | {"oneOf": list(choices)}:
            return " | ".join(map(_type_name, choices))
        case {"type": "array"}:
            return f"list[{_type_name(schema.get('items'))}]"
        case {"type": "object", "title": str(title)}:
            return title
        case {"type": str(kind)}:
            return _TYPES.get(kind, kind)
    return "any"
