"""Tells the escalators when an agent has had work, and finished none of it, for `stalled_after`."""

from reach_core.agents.directory import read_profile
from reach_core.engine.commit import Commit
from reach_core.engine.presence import live_workers
from reach_core.engine.runtime import Runtime
from reach_core.protocol import keys
from reach_core.storage import Equals


class Stalls:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._since: dict[str, tuple[bytes, float]] = {}
        """For each agent with work: how many calls it had finished, and since when that has been so."""

    async def check(self) -> None:
        runtime, now = self._runtime, self._runtime.session.now()
        agents = {queue.name.partition(":")[0] for queue in await runtime.store.queues() if queue.name != keys.CHORES}
        if not agents:
            self._since.clear()
            return
        [totals] = await runtime.store.read([keys.TOTALS])
        finished = {agent: totals.get(keys.progress(agent), b"0") for agent in agents}
        self._since = {
            agent: known if (known := self._since.get(agent)) and known[0] == count else (count, now)
            for agent, count in finished.items()
        }
        standing = {agent: now - since for agent, (_, since) in self._since.items() if since < now}
        [profiles, alarms] = await runtime.store.read([keys.AGENTS, keys.ALARMS]) if standing else [{}, {}]
        for agent, seconds in standing.items():
            alarm = keys.stall_alarm(agent)
            if alarms.get(alarm) != finished[agent] and seconds >= self._limit(agent, profiles.get(agent)):
                served = any(agent in worker.agents for worker in await live_workers(runtime.session))
                reason = f"has work, and has finished none for {seconds:.0f} s" + "; no worker serves it" * (not served)
                commit = Commit(runtime)
                commit.change.guards.append(Equals(keys.ALARMS, alarm, alarms.get(alarm)))
                commit.put(keys.ALARMS, alarm, finished[agent])  # one notice, until the agent has made progress
                commit.notify("stalled", agent, reason)
                await commit.apply()

    def _limit(self, agent: str, profile: bytes | None) -> float:
        if profile:
            return float(min(options["stalled_after"] for options in read_profile(profile).options.values()))
        config = self._runtime.config
        return config.options(agent, config.defaults, None).stalled_after
