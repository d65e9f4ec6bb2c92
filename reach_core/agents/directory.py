"""Turns an agent or a name into what a sender needs: where the work goes first, in which lane, and its types."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextvars import Context
from typing import Any

from msgspec import Struct, json

from reach_core.agents.agent import Agent
from reach_core.agents.loading import installed_agents
from reach_core.agents.tables import check_pipeline_tables, misspellings
from reach_core.config import LANES, Config, Lane, Limits, suggest
from reach_core.errors import ConfigError, UnknownAgent, UsageError
from reach_core.plugins import Plugins
from reach_core.protocol import keys
from reach_core.protocol.codec import ANY, Codec
from reach_core.protocol.next_stage import for_next_stage

AgentRef = Agent[Any, Any] | str
_PUBLISHED_FOR = 5
"""How long a published profile is trusted before it is read again."""


class Profile(Struct, kw_only=True):
    """What workers publish about an agent. `stages` is empty unless it is a pipeline."""

    name: str
    description: str
    origin: str
    stages: tuple[str, ...]
    priority: Lane | None
    options: dict[Lane, dict[str, Any]]
    input_schema: dict[str, Any] = {}
    output_schema: dict[str, Any] = {}
    schemas_by_name: dict[str, dict[str, Any]] = {}
    """Of the "payload" and the "result" as they are stored, where the two above give their fields aliases."""
    inner: tuple[str, ...] | None = None
    """For a group, the names of its inner agents, which only `describe` fills in. `None` for any other agent."""


read_profile = json.Decoder(Profile).decode


class Destination(Struct, gc=False):
    """A name with its pipelines unfolded: the agent that is called first, and the route after it."""

    named: Profile
    first: Profile
    route: tuple[str, ...]
    priority: Lane | None
    input: Codec

    def input_from(self, result: bytes, writer: Codec, limits: Limits) -> bytes:
        """What it gets as the next stage after an agent whose type has written this result."""
        if not writer.has_bytes:
            return result
        if self.input is ANY:
            schemas = [self.first.input_schema, self.first.schemas_by_name.get("payload")]
        else:
            schemas = [json.decode(self.input.schema_as_json), self.input.schema_by_name()]
        return for_next_stage(result, writer, list(filter(None, schemas)), limits)


def name_of(agent: AgentRef) -> str:
    if not isinstance(agent, Agent | str):
        raise UsageError(f"{agent!r} is not an agent: decorate it with @agent, or pass an agent's name")
    return agent if isinstance(agent, str) else agent.name


def group_of(name: str, agents: Mapping[str, Agent[Any, Any]]) -> Agent[Any, Any] | None:
    """The group among these agents that has this name, or whose inner agent it would be."""
    group = agents.get(name.partition(".")[0])
    return group if group and group.discover else None


class Directory:
    """Looks among the agents it was given, then those that workers have published, then the installed ones."""

    def __init__(
        self, config: Config, plugins: Plugins, read: Callable[[Sequence[str]], Awaitable[list[dict[str, bytes]]]]
    ) -> None:
        self._config = config
        self._plugins = plugins
        self._read = read
        self._reading: asyncio.Future[list[dict[str, bytes]]] | None = None
        self.local: dict[str, Agent[Any, Any]] = {}
        self._installed: dict[str, tuple[str, Agent[Any, Any]]] | None = None
        self._destinations: dict[AgentRef, tuple[float, Destination]] = {}
        self._discovering: dict[str, asyncio.Task[Sequence[Agent[Any, Any]]]] = {}
        self.discovered: dict[str, Agent[Any, Any]] = {}
        """The inner agents of the groups that have been asked for theirs."""
        self._checking = asyncio.Lock()
        self._checked: set[str] = set()
        self._left_out: dict[str, tuple[str, Agent[Any, Any]]] = {}
        self._deferred_to: dict[str, bytes] = {}
        """The published profiles from which `defer_to_workers` last worked out `_left_out`."""

    @property
    def installed(self) -> dict[str, tuple[str, Agent[Any, Any]]]:
        """The agents of `apps`, `[pipelines]` and plugins, each with where it comes from. Imports them on first use."""
        if self._installed is None:
            self._installed = installed_agents(self._config, self._plugins)
        return self._installed

    async def defer_to_workers(self) -> None:
        """Leave out of `installed` the agents that a worker has last published with other types."""
        published = await self._published()
        if published == self._deferred_to:
            return
        imported = self.installed | self._left_out
        self._left_out = {
            name: (origin, agent)
            for name, (origin, agent) in imported.items()
            if name in published and not self._has_types_of(agent, read_profile(published[name]))
        }
        self._installed = {name: entry for name, entry in imported.items() if name not in self._left_out}
        self._deferred_to = published

    def _has_types_of(self, agent: Agent[Any, Any], other: Profile) -> bool:
        own = read_profile(json.encode(self.profile(agent, schemas=True)))  # as it would come back from the store
        return (own.input_schema, own.output_schema) == (other.input_schema, other.output_schema)

    def add(self, wanted: Iterable[AgentRef]) -> list[Agent[Any, Any]]:
        """Make these agents local and return them, with a pipeline's stages and a named agent's inner ones."""
        added: dict[str, Agent[Any, Any]] = {}
        pending = list(wanted)
        for item in pending:
            if isinstance(item, str):
                if item not in self.installed and (group := self._installed_group(item)):
                    item = group.name  # its inner agents may not be known yet
                if item not in self.installed:
                    raise UnknownAgent(f"no agent {item!r} is installed or in `apps`{suggest(item, self.installed)}")
                pending += [a for name, (_, a) in self.installed.items() if f"{name}.".startswith(f"{item}.")]
            elif not isinstance(item, Agent):
                raise UsageError(f"{item!r} is not an agent: decorate it with @agent")
            elif item.name not in added:
                added[item.name] = item
                configured = item.name in self._config.pipelines
                pending += [s for s in item.stages if not isinstance(s, str) or (configured and self._is_installed(s))]
            elif added[item.name] is not item:
                raise UsageError(f"two agents are named {item.name!r}: rename one")
        self.local |= added
        return list(added.values())

    def _is_installed(self, name: str) -> bool:
        return name in self.installed or bool(self._installed_group(name))

    def _installed_group(self, name: str) -> Agent[Any, Any] | None:
        return group_of(name, {each: agent for each, (_, agent) in self.installed.items()})

    async def inner_agents(self, group: Agent[Any, Any]) -> Sequence[Agent[Any, Any]]:
        """Discover them once, for all who ask. After a failure, the next to ask tries again."""
        assert group.discover
        work = self._discovering.get(group.name)
        if not work or (work.done() and (work.cancelled() or work.exception())):
            work = self._discovering[group.name] = asyncio.create_task(group.discover(), context=Context())
        agents = await asyncio.shield(work)
        self.discovered |= {agent.name: agent for agent in agents if agent.name not in (self._installed or {})}
        return agents

    async def close(self) -> None:
        for work in self._discovering.values():
            work.cancel()
        await asyncio.gather(*self._discovering.values(), return_exceptions=True)

    async def check_tables(self, *sent_to: Agent[Any, Any]) -> None:
        """Raises `ConfigError` if an `[agents.X]` or `[tags.X]` that is meant for an agent at hand misses it."""
        imported = [agent for _, agent in (self._installed or {}).values()]
        at_hand = [*sent_to, *self.local.values(), *imported]
        check_pipeline_tables(self._config, at_hand)
        if not (suspects := misspellings(self._config, at_hand)):
            return  # without importing `apps`
        others = [read_profile(profile) for profile in (await self._published()).values()]
        others += [self.profile(agent) for _, agent in self.installed.values()]
        known = {
            "agents": {profile.name for profile in others},
            "tags": {tag for profile in others for options in profile.options.values() for tag in options["tags"]},
        }
        if problems := [str(suspect) for suspect in suspects if suspect.name not in known[suspect.table]]:
            raise ConfigError("configuration: " + "; ".join(problems))

    async def _check_before_sending(self, name: str, agent: Agent[Any, Any] | None) -> None:
        """The sender gives a task its lane, its TTL and its caps, so a wrong table would lose those for good."""
        async with self._checking:
            if name not in self._checked:
                await self.check_tables(*filter(None, [agent]))
                self._checked.add(name)

    def cached(self, wanted: AgentRef) -> Destination | None:
        until, destination = self._destinations.get(wanted) or (0, None)
        return destination if time.monotonic() < until else None

    async def resolve(self, wanted: AgentRef, within: tuple[str, ...] = ()) -> Destination:
        """Raises `UnknownAgent` if the agent, or any stage of the pipeline, is unknown."""
        if destination := self.cached(wanted):
            return destination
        profile, agent = await self.find(wanted)
        if not self.local:  # a worker has checked at its start
            await self._check_before_sending(profile.name, agent)
        if profile.name in within:
            raise UsageError(f"pipeline {profile.name} contains itself")
        if profile.stages and within and any(options.get("approval") for options in profile.options.values()):
            raise UsageError(
                f"pipeline {profile.name} is inside {within[-1]}, so put its `approval` on its first stage"
            )
        if profile.stages:
            stages = agent.stages if agent else profile.stages
            first, *rest = [await self.resolve(stage, (*within, profile.name)) for stage in stages]
            route = first.route + tuple(name for stage in rest for name in (stage.first.name, *stage.route))
            destination = Destination(profile, first.first, route, first.priority or profile.priority, first.input)
        else:
            destination = Destination(profile, profile, (), profile.priority, agent.input if agent else ANY)
        self._destinations[wanted] = time.monotonic() + _PUBLISHED_FOR, destination
        return destination

    async def next_on_route(self, name: str) -> Destination:
        """The sender has checked the route, so an agent that is unknown here just has no worker yet."""
        try:
            return await self.resolve(name)
        except UnknownAgent:
            profile = self.profile(Agent(None, name=name))
            return Destination(profile, profile, (), profile.priority, ANY)

    async def find(self, wanted: AgentRef) -> tuple[Profile, Agent[Any, Any] | None]:
        """Return an agent's profile, and the agent itself if its code is at hand."""
        if isinstance(wanted, Agent):
            return self.profile(wanted), wanted
        wanted = name_of(wanted)
        if at_hand := self.local.get(wanted) or self.discovered.get(wanted):
            return await self.find(at_hand)
        published = await self._published()
        if wanted in published and not (wanted in self._config.pipelines and wanted in self.installed):
            return read_profile(published[wanted]), None
        if wanted in self.installed:
            return await self.find(self.installed[wanted][1])
        if group := group_of(wanted, self.local) or self._installed_group(wanted):
            await self.inner_agents(group)
        if wanted in self.discovered:
            return await self.find(self.discovered[wanted])
        hint = suggest(wanted, [*self.local, *published, *self.installed, *self.discovered])
        raise UnknownAgent(f"unknown agent {wanted!r}{hint or ': add its file to `apps`, or start its worker'}")

    async def _published(self) -> dict[str, bytes]:
        """One read serves all who ask while it is under way, as every branch of a fan-out does."""
        if not self._reading or self._reading.done():
            self._reading = asyncio.ensure_future(self._read([keys.AGENTS]))
        return (await asyncio.shield(self._reading))[0]

    async def describe(self, wanted: AgentRef) -> Profile:
        profile, agent = await self.find(wanted)
        profile = self.profile(agent, schemas=True) if agent else profile
        if profile.inner is not None:
            if group := agent or self._installed_group(profile.name):
                profile.inner = tuple(each.name for each in await self.inner_agents(group))
            else:  # its code is elsewhere
                profile.inner = tuple(sorted(n for n in await self._published() if n.startswith(f"{profile.name}.")))
        return profile

    def profile(self, agent: Agent[Any, Any], *, schemas: bool = False) -> Profile:
        source, holder = (self._installed or {}).get(agent.name, ("", None))  # without importing any
        profile = Profile(
            name=agent.name,
            description=agent.description,
            origin=source if holder is agent else getattr(agent.function, "__module__", None) or "code",
            stages=tuple(stage if isinstance(stage, str) else stage.name for stage in agent.stages),
            priority=self._config.options(agent.name, agent.options, None).priority,
            options={lane: self._config.options(agent.name, agent.options, lane).model_dump() for lane in LANES},
            inner=() if agent.discover else None,
        )
        if schemas:
            last = agent.stages[-1] if agent.stages else agent
            profile.input_schema = agent.input.schema()
            profile.output_schema = {} if isinstance(last, str) else agent.result_from(last.name).schema()
            by_name = {"payload": agent.input.schema_by_name(), "result": agent.output.schema_by_name()}
            profile.schemas_by_name = {part: schema for part, schema in by_name.items() if schema}
        return profile
