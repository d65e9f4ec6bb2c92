"""One agent as one worker serves it: its options, its version, its slots, and which of its queues to claim from."""

from collections.abc import Callable, Collection
from typing import Any

from reach_core.agents.agent import Agent
from reach_core.agents.versions import describe_versions, name_version
from reach_core.config import LANES, Config, Lane
from reach_core.protocol import keys
from reach_core.run.slots import Slots
from reach_core.storage import Want

_TURN = 8
"""A lower lane gets one claim for every so many that pass it by."""
_CROWD = 100


class ServedAgent:
    def __init__(
        self,
        agent: Agent[Any, Any],
        config: Config,
        *,
        lanes: Collection[Lane],
        concurrency: int | None,
        on_free: Callable[[], None],
        shared_slots: dict[str, Slots],
    ) -> None:
        self.agent = agent
        self.options = {lane: config.options(agent.name, agent.options, lane) for lane in LANES}
        if agent.shared_slot and not concurrency:
            concurrency = 1
        limits = {lane: concurrency or self.options[lane].concurrency for lane in LANES if lane in lanes}
        self.concurrency = max(limits.values())
        self.slots = Slots(limits, on_free)
        if agent.shared_slot:  # each may claim a call for the one free slot, and the later call then queues for it
            self.slots = shared_slots.setdefault(agent.shared_slot, self.slots)
        self.reserved = 0
        """Slots for calls that are claimed, and have not been started yet."""
        self.queues = {
            keys.queue(agent.name, lane, new=new): (lane, new)
            for lane in LANES
            for new in (False, True)
            if lane in lanes
        }
        """In the order of their priority, each with its lane and whether it holds new tasks."""
        self.descriptions = describe_versions(agent, config)
        self.versions = {lane: name_version(self.options[lane].version, self.descriptions[lane]) for lane in LANES}
        self._crowd = max(self.concurrency, _CROWD)
        self._passed_by = 0
        self._turns = 0

    def wants(self, ready: set[str], backlog_rank: int, *, new_tasks: bool) -> list[Want]:
        """What to claim from the queues that may be `ready`: the highest lane first, and a share for the others."""
        room = self.slots.free - self.reserved
        queues = [queue for queue in self.queues if queue in ready and self._has_room(queue, backlog_rank, new_tasks)]
        if room <= 0 or not queues:
            return []
        highest = [queue for queue in queues if self._lane(queue) == self._lane(queues[0])]
        lower = queues[len(highest) :]
        share = min(room, self._passed_by // _TURN) if lower else 0
        self._passed_by = self._passed_by - share * _TURN + (room - share) if lower else 0
        if not share:
            return [self._want(queues, room)]
        self._turns += 1
        if self._turns % 3 == 0:  # or `normal` would take all of the share, and `low` would starve
            lower.sort(key=lambda queue: self._lane(queue) != "low")
        wants = [self._want(lower, share)]
        if room > share:
            wants.append(self._want(highest, room - share))
        return wants

    def _has_room(self, queue: str, backlog_rank: int, new_tasks: bool) -> bool:
        """`backlog_rank` is the place in `LANES` of the highest lane with children that this worker has no room for.

        Waiting calls hold no slot, so slots alone would let a worker swallow a whole queue of them. Once a crowd waits
        for a rate limit, or for children that are themselves queued, the rest are better left in the store.
        """
        lane, is_new = self.queues[queue]
        if self.slots.free_in[lane] <= self.reserved or self.slots.in_line[lane] >= self._crowd:
            return False
        is_crowded = self.slots.idle[lane] >= self._crowd and backlog_rank <= LANES.index(lane)
        return not is_new or (new_tasks and not is_crowded)

    def _lane(self, queue: str) -> Lane:
        return self.queues[queue][0]

    def _want(self, queues: list[str], count: int) -> Want:
        """As many as the first queue's lane has room for, from the queues whose lanes all have that much."""
        room = [self.slots.free_in[self._lane(queue)] - self.reserved for queue in queues]
        count = min(count, room[0])
        return Want([queue for queue, free in zip(queues, room, strict=True) if free >= count], count)
