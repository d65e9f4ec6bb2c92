"""One agent as one worker serves it: its options, its version, its slots, and which of its queues to claim from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from reach_core.agents.agent import Agent
from reach_core.config import LANES, Config, Lane
from reach_core.engine.activity import Slots
from reach_core.protocol import keys
from reach_core.protocol.codec import digest
from reach_core.storage import Want

_TURN = 8
"""A lower lane gets one claim for every so many that pass it by."""
_CROWD = 100


class Service:
    def __init__(
        self,
        agent: Agent[Any, Any],
        config: Config,
        *,
        lanes: Collection[Lane],
        new_tasks: bool,
        concurrency: int | None,
        on_free: Callable[[], None],
    ) -> None:
        self.agent = agent
        self.options = {lane: config.options(agent.name, agent.options, lane) for lane in LANES}
        limits = {lane: concurrency or self.options[lane].concurrency for lane in LANES if lane in lanes}
        self.concurrency = max(limits.values())
        self.slots = Slots(limits, on_free)
        self.reserved = 0
        self.at_gate: Counter[Lane] = Counter()
        self.queues = {
            keys.queue(agent.name, lane, new=new): (lane, new)
            for lane in LANES
            for new in (False, True)
            if lane in lanes and (new_tasks or not new)
        }
        """In the order of their priority."""
        self.descriptions = {lane: self._describe(config, lane) for lane in LANES}
        self.versions = {
            lane: (self.options[lane].version or digest(self.descriptions[lane])[:8]).replace("|", "/")
            for lane in LANES
        }
        self._crowd = max(self.concurrency, _CROWD)
        self._passed_by = 0
        self._turns = 0

    def wants(self, ready: set[str], backlog: int) -> list[Want]:
        """What to claim. `backlog` ranks the highest lane in which this worker has children it has no room for.

        Waiting calls hold no slot, so slots alone would let a worker swallow a whole queue of them. Once a crowd waits
        for a model, or for children that are themselves queued, the rest are better left in the store.
        """
        room, queues = self.slots.free - self.reserved, []
        for queue, (lane, new) in self.queues.items():
            if queue in ready and self.slots.free_in[lane] > self.reserved and self.at_gate[lane] < self._crowd:
                held_back = new and self.slots.idle[lane] >= self._crowd and backlog <= LANES.index(lane)
                queues += [] if held_back else [queue]
        if room <= 0 or not queues:
            return []
        lower = [queue for queue in queues if self.queues[queue][0] != self.queues[queues[0]][0]]
        share = min(room, self._passed_by // _TURN) if lower else 0
        self._passed_by = self._passed_by - share * _TURN + room - share if lower else 0
        if not share:
            return [self._want(queues, room)]
        self._turns += 1
        if self._turns % 3 == 0:
            lower.sort(key=lambda queue: self.queues[queue][0] != "low")
        wants = [self._want(lower, share)]
        return wants + ([self._want(queues[: -len(lower)], room - share)] if room > share else [])

    def _want(self, queues: list[str], count: int) -> Want:
        """As many as the first queue's lane has room for, from the queues whose lanes all have that much."""
        room = [self.slots.free_in[self.queues[queue][0]] - self.reserved for queue in queues]
        count = min(count, room[0])
        return Want([queue for queue, free in zip(queues, room, strict=True) if free >= count], count)

    def _describe(self, config: Config, lane: Lane) -> dict[str, Any]:
        """What a version is a fingerprint of. A model's URL is left out, since it may hold a secret."""
        options = self.options[lane]
        model = config.models.get(options.model, {})
        return {
            "source": self.agent.source,
            "settings": options.model_dump(mode="json", exclude={"version"}),
            "model": {key: model[key] for key in ("adapter", "model", "max_output_tokens") if key in model},
        }
