"""Tells the escalators when an agent has had work, and finished none of it, for `stalled_after`."""

from math import inf

from msgspec import json

from reach_core import Profile, Reach
from reach_core.extend import Host, every, keys


class Stalls:
    def __init__(self, reach: Reach) -> None:
        self._reach = reach
        self._host = Host(reach)
        self._since: dict[str, tuple[bytes, float]] = {}
        """For each agent with work: how many calls it had finished, and since when that has been so."""

    async def run(self) -> None:
        host, config = self._host, self._host.config
        served = [config.options(name, agent.options, None) for name, agent in host.agents.items()]
        shortest = min(options.stalled_after for options in (config.defaults, *config.agents.values(), *served))
        await every(min(shortest / 4, 15), self._check, lambda: host.is_leader)

    async def _check(self) -> None:
        store, now = self._host.store, self._host.now()
        agents = {backlog.agent for backlog in await self._reach.overview.backlogs()}
        if not agents:
            self._since.clear()
            return
        [totals] = await store.read([keys.TOTALS])
        earlier, self._since = self._since, {}
        for agent in agents:
            finished, before = totals.get(keys.progress(agent), b"0"), earlier.get(agent)
            self._since[agent] = before if before and before[0] == finished else (finished, now)
        if standing := {agent: state for agent, state in self._since.items() if state[1] < now}:
            [profiles, alarms] = await store.read([keys.AGENTS, keys.ALARMS])
            for agent, (finished, since) in standing.items():
                alarm = keys.stall_alarm(agent)
                if alarms.get(alarm) != finished and now - since >= self._limit(agent, profiles.get(agent)):
                    await self._report(agent, now - since, finished)

    async def _report(self, agent: str, seconds: float, finished: bytes) -> None:
        reason = f"has work, and has finished none for {seconds:.0f} s"
        if not any(agent in worker.agents for worker in await self._host.workers()):
            reason += "; no worker serves it"
        # The alarm holds the agent's count, so there is one notice until the agent has made progress.
        await self._host.notify("stalled", agent, reason, alarm=keys.stall_alarm(agent), occasion=finished)

    def _limit(self, agent: str, profile: bytes | None) -> float:
        if profile:
            lanes = json.decode(profile, type=Profile).options.values()
            return float(min(options["stalled_after"] or inf for options in lanes))  # JSON has infinity as null
        config = self._host.config
        return config.options(agent, config.defaults, None).stalled_after
