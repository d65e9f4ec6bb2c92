"""The whole namespace at a glance, for tools that show or check it."""

from msgspec import Struct

from reach_core.agents.directory import Profile, read_profile
from reach_core.calls.runtime import Runtime
from reach_core.calls.workers import Served, WorkerStatus, live_workers, roll_call
from reach_core.config import Lane
from reach_core.plugins import PluginStatus
from reach_core.protocol import keys
from reach_core.protocol.states import ENDED
from reach_core.storage import Health


class Backlog(Struct, kw_only=True):
    """One agent's work in one lane: `ready` to be claimed, and `pending` with workers.

    A call that waits for a child, a person or a time is neither, once its worker has next reported.
    """

    agent: str
    lane: Lane
    ready: int = 0
    pending: int = 0
    oldest_wait: float = 0


class Overview:
    """`reach.overview`. Nothing here reads more when there are more tasks."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._connection = runtime.connection

    async def now(self) -> float:
        """The store's clock, which every stored time is on."""
        await self._connection.set_clock()
        return self._connection.now()

    async def agents(self, *, installed: bool = True) -> list[Profile]:
        """Those that any worker has published, and those `installed` here, which takes importing them."""
        directory = self._runtime.directory
        [published] = await self._runtime.store.read([keys.AGENTS])
        at_hand = {name: agent for name, (_, agent) in directory.installed.items()} if installed else {}
        at_hand |= directory.discovered | directory.local
        profiles = {name: read_profile(raw) for name, raw in published.items()}
        profiles |= {name: directory.profile(agent, schemas=True) for name, agent in at_hand.items()}
        return [profiles[name] for name in sorted(profiles)]

    async def workers(self, *, confirm: bool = False) -> list[WorkerStatus]:
        """A worker that dies is listed until its lease ends. `confirm` lists only those that answer within 2.5 s."""
        await self._connection.set_clock()
        if confirm:
            return await roll_call(self._connection)
        return await live_workers(self._connection)

    async def served(self, task_id: str | None = None) -> Served:
        """Each agent and lane that a live worker serves: for every task, or at least for this one."""
        own_worker = None
        if task_id:
            [own_worker] = await self._runtime.store.pick([(keys.call(task_id), keys.SERVED_BY)])
        return Served(await self.workers(), (own_worker or b"").decode())

    async def backlogs(self) -> list[Backlog]:
        now = await self.now()
        found: dict[str, Backlog] = {}
        for queue in await self._runtime.store.queues():
            if queue.name != keys.JOBS:
                agent, lane, _ = queue.name.split(":")
                backlog = found.setdefault(f"{agent}:{lane}", Backlog(agent=agent, lane=lane))  # type: ignore[arg-type]
                backlog.ready += queue.ready
                backlog.pending += queue.held
                backlog.oldest_wait = max(backlog.oldest_wait, now - (queue.oldest or now))
        for worker in await live_workers(self._connection):
            for name in worker.resting.keys() & found.keys():
                found[name].pending = max(0, found[name].pending - worker.resting[name])
        return [found[name] for name in sorted(found) if found[name].ready or found[name].pending]

    async def finished_tasks(self) -> dict[str, int]:
        """How many are retained, by state."""
        [totals] = await self._runtime.store.read([keys.TOTALS], [state.value for state in ENDED])
        return {state.value: int(totals.get(state, 0)) for state in sorted(ENDED)}

    async def undelivered_notices(self) -> int:
        return len(await self._connection.members(keys.NOTICES))

    async def health(self) -> Health:
        return await self._runtime.store.health()

    def plugins(self) -> list[PluginStatus]:
        """Every plugin, with the problems that its hooks have shown so far."""
        return list(self._runtime.plugins.statuses.values())
