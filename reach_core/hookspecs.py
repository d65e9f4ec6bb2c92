"""The hooks a plugin can implement. Each is synchronous and returns a list.

A hook runs when its result is first needed, so a plugin should import what is heavy inside the objects it supplies.
If a hook raises, its plugin is reported by name, and what that hook would have supplied is left out. A `ConfigError`
stops the command or the worker instead.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from reach_core.agents.agent import Agent
    from reach_core.config import Config
    from reach_core.models.adapter import ModelAdapter
    from reach_core.protocol.events import Observer
    from reach_core.protocol.notice import Escalator
    from reach_core.storage import Store

hookspec = pluggy.HookspecMarker("reach")
hookimpl = pluggy.HookimplMarker("reach")

Service = Callable[[Any], AbstractAsyncContextManager[object]]
"""Given a worker's open `Reach`, returns what that worker is inside for as long as it serves."""


@dataclass(frozen=True)
class Storage:
    """Makes the store for URLs of one scheme. `create` receives the URL and the configuration."""

    scheme: str
    create: Callable[[str, Config], Store]


@dataclass(frozen=True)
class Command:
    """A `reach` subcommand. `target` is a click command as `module:attribute`, imported only when it is called."""

    name: str
    help: str
    target: str


@hookspec
def reach_agents(config: Config) -> list[Agent[Any, Any]]:
    """Supply agents. Runs when a worker starts, or when a name has to be looked up."""
    raise NotImplementedError


@hookspec
def reach_adapters(config: Config) -> list[type[ModelAdapter]]:
    """Supply model adapter classes. Runs when a worker starts, if a model is configured."""
    raise NotImplementedError


@hookspec
def reach_storage(config: Config) -> list[Storage]:
    """Supply stores by URL scheme. Runs when a `Reach` opens."""
    raise NotImplementedError


@hookspec
def reach_escalators(config: Config) -> list[type[Escalator]]:
    """Supply escalator classes. Runs when a worker starts."""
    raise NotImplementedError


@hookspec
def reach_metrics(config: Config) -> list[Observer]:
    """Supply observers. Runs when a worker starts or a client first acts on a call; return none unless configured."""
    raise NotImplementedError


@hookspec
def reach_services(config: Config) -> list[Service]:
    """Supply services. Runs when a worker starts."""
    raise NotImplementedError


@hookspec
def reach_hookspecs() -> list[object]:
    """Declare hooks of the plugin's own: modules or classes with `@hookspec` functions. Runs when `reach` starts."""
    raise NotImplementedError


@hookspec
def reach_commands() -> list[Command]:
    """Supply subcommands. Runs for `reach --help` and for a subcommand that the core does not know."""
    raise NotImplementedError
