"""The whole namespace at a glance, for tools that show or check it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from msgspec import Struct, json

from reach_core.agents.directory import Profile, read_profile
from reach_core.config import AgentOptions, Lane
from reach_core.engine.counters import Counters
from reach_core.engine.presence import WorkerStatus, live_workers
from reach_core.plugins import PluginStatus
from reach_core.protocol import keys
from reach_core.protocol.states import ENDED
from reach_core.storage import Health

if TYPE_CHECKING:
    from reach_core.engine.runtime import Runtime
    from reach_core.models.adapter import ModelAdapter


class Backlog(Struct, kw_only=True):
    """One agent's work in one lane: `ready` to be claimed, and `pending` with workers. Timers are neither."""

    agent: str
    lane: Lane
    ready: int = 0
    pending: int = 0
    oldest_wait: float = 0


class Overview:
    """`reach.overview`. Nothing here reads more when there are more tasks."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._session = runtime.session
        self.counters = Counters(runtime.session)

    async def now(self) -> float:
        """The store's clock, which every stored time is on."""
        await self._session.set_clock()
        return self._session.now()

    async def agents(self, *, installed: bool = True) -> list[Profile]:
        """Those that any worker has published, and those `installed` here, which takes importing them."""
        directory = self._runtime.directory
        [published] = await self._runtime.store.read([keys.AGENTS])
        at_hand = {name: agent for name, (_, agent) in directory.installed.items()} if installed else {}
        at_hand |= directory.local
        profiles = {name: read_profile(raw) for name, raw in published.items()}
        profiles |= {name: directory.profile(agent, schemas=True) for name, agent in at_hand.items()}
        return [profiles[name] for name in sorted(profiles)]

    async def versions(self, agent: str) -> dict[str, dict[str, Any]]:
        """Each version's `source`, `settings`, `model`, and when a worker last published it."""
        [record] = await self._runtime.store.read([keys.VERSIONS])
        found = ((field.partition("|"), raw) for field, raw in record.items())
        return {version: json.decode(raw) for (name, _, version), raw in found if name == agent}

    async def workers(self) -> list[WorkerStatus]:
        await self._session.set_clock()
        return await live_workers(self._session)

    async def backlogs(self) -> list[Backlog]:
        now = await self.now()
        found: dict[str, Backlog] = {}
        for queue in await self._runtime.store.queues():
            if queue.name != keys.CHORES:
                agent, lane, _ = queue.name.split(":")
                backlog = found.setdefault(f"{agent}:{lane}", Backlog(agent=agent, lane=lane))  # type: ignore[arg-type]
                backlog.ready += queue.ready
                backlog.pending += queue.held
                backlog.oldest_wait = max(backlog.oldest_wait, now - (queue.oldest or now))
        return [found[name] for name in sorted(found)]

    async def finished_tasks(self) -> dict[str, int]:
        """How many are retained, by state."""
        [totals] = await self._runtime.store.read([keys.TOTALS], [state.value for state in ENDED])
        return {state.value: int(totals.get(state, 0)) for state in sorted(ENDED)}

    async def undelivered_notices(self) -> int:
        return len(await self._session.members(keys.NOTICES))

    async def health(self) -> Health:
        return await self._runtime.store.health()

    def adapters(self) -> dict[str, ModelAdapter]:
        """A new adapter for each `[models.X]`, for the caller to close. Raises `ConfigError` as a worker would."""
        from reach_core.models.registry import Models

        models = Models(self._runtime)
        return {name: models.adapter(AgentOptions(model=name)) for name in self._runtime.config.models}

    def check_plugins(self) -> None:
        """Make the escalators and observers as a worker would, so that their problems show."""
        from reach_core.escalation.courier import create_escalators

        create_escalators(self._runtime)
        _ = self._runtime.observers

    def plugins(self) -> list[PluginStatus]:
        """Every plugin, with the problems that its hooks have shown so far."""
        return list(self._runtime.plugins.statuses.values())
