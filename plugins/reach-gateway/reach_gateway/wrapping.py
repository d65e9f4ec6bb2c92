"""Makes an agent of a function or a command, from a `[gateway.X]` table or from Python."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import RootModel

from reach_core import Agent, AgentOptions, Config, ConfigError, Settings, UsageError
from reach_gateway.commands import Command, CommandSettings
from reach_gateway.functions import FunctionAgent
from reach_gateway.loading import Reference
from reach_gateway.templates import Part

_PartOrPath = str | Path | Sequence[str | Path] | Mapping[str, str]
_FOR_COMMANDS = CommandSettings.model_fields.keys()


class _Target(Settings):
    function: str | None = None
    command: list[Part] | None = None
    description: str | None = None


class _Table(_Target, CommandSettings, AgentOptions):
    """`[gateway.X]`."""


def wrap(
    target: Callable[..., Any] | str | Sequence[_PartOrPath], /, *, name: str | None = None, **options: Any
) -> Agent[Any, Any]:
    """Make an agent of a function, of a function named as `"file.py:name"`, or of a command given as a list.

    `options` are the keys of a `[gateway.X]` table. Unless they say otherwise, a call is never started twice.
    """
    if isinstance(target, str):
        return _agent(Reference(target, Config.load().root), name, options)
    return _agent(target if callable(target) else [_as_part(part) for part in target], name, options)


def configured_agents(config: Config) -> list[Agent[Any, Any]]:
    """One agent for each `[gateway.X]`. No old code is imported yet."""
    agents = []
    for name, table in config.section("gateway", RootModel[dict[str, _Table]]).root.items():
        options = table.model_dump(exclude_unset=True, exclude={"function", "command"})
        try:
            if (table.function is None) == (table.command is None):
                raise UsageError('set either function = "file.py:name" or command = ["program", "argument"]')
            target = Reference(table.function or "", config.root) if table.command is None else table.command
            agents.append(_agent(target, name, options))
        except UsageError as error:
            raise ConfigError(f"configuration: gateway.{name}: {error}") from None
    return agents


def _as_part(part: _PartOrPath) -> Part:
    if isinstance(part, Mapping):
        return dict(part)
    if isinstance(part, list | tuple):
        return [str(word) for word in part]
    return str(part)


def _agent(
    target: Callable[..., Any] | Reference | list[Part], name: str | None, options: dict[str, Any]
) -> Agent[Any, Any]:
    options = {"retries": 0, **options}
    settings = {key: options.pop(key) for key in _FOR_COMMANDS if key in options}
    options.setdefault("repeatable", options["retries"] != 0)
    if isinstance(target, list):
        if not name:
            raise UsageError('a command needs a name, as in wrap(["wc", "-w"], name="count")')
        return Command(target, CommandSettings(**settings), has_model="model" in options).agent(name, options)
    if settings:
        raise UsageError(f"{', '.join(settings)} can only be set for a command")
    return FunctionAgent(target, name, options)
