"""Finds the finished tasks that ended first.

Their indexes are in order of submission. But a task cannot end before it is submitted, so the search stops at the
tasks that were submitted after all the chosen ones had ended.
"""

import heapq
from itertools import count

from msgspec import DecodeError

from reach_core.protocol import keys
from reach_core.protocol.ids import time_of
from reach_core.protocol.records import read_outcome
from reach_core.protocol.states import ENDED, State
from reach_core.storage import Store

_PAGE = 200


async def first_to_end(store: Store, how_many: int) -> list[tuple[str, State]]:
    """Return their ids, each with the state that it is listed under, in the order of their endings."""
    chosen: list[tuple[float, int, str, State]] = []  # a heap; negative times and positions put the last to end on top
    positions = count()
    for state in ENDED:
        after = ""
        while ids := await store.scan(keys.tasks_in(state), after=after, limit=_PAGE):
            if len(chosen) == how_many and time_of(ids[0]) > -chosen[0][0]:
                break
            outcomes = await store.pick([(keys.call(id), keys.OUTCOME) for id in ids])
            for id, outcome in zip(ids, outcomes, strict=True):
                heapq.heappush(chosen, (-_ended_at(id, outcome), -next(positions), id, state))
                if len(chosen) > how_many:
                    heapq.heappop(chosen)
            after = ids[-1]
    return [(id, state) for _, _, id, state in sorted(chosen, reverse=True)]


def _ended_at(task_id: str, outcome: bytes | None) -> float:
    """A task that is half deleted, or cannot be read, counts as having ended when it was submitted."""
    try:
        return read_outcome(outcome).at if outcome else time_of(task_id)
    except DecodeError:
        return time_of(task_id)
