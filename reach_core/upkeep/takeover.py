"""Gives the calls of dead workers back to their queues, and finds the calls that kill workers."""

import asyncio

from reach_core.engine.commit import Commit
from reach_core.engine.lease import Lease
from reach_core.engine.run import ALONE_AFTER
from reach_core.engine.runtime import Runtime
from reach_core.engine.stored import load
from reach_core.logs import get_logger
from reach_core.protocol import keys
from reach_core.protocol.records import read_call
from reach_core.protocol.states import State
from reach_core.storage import LEASE, Dequeue, Enqueue

_PAGE = 1000
_REVIEW_AFTER = ALONE_AFTER + 3


async def take_over(runtime: Runtime, lease: Lease) -> None:
    while abandoned := await runtime.store.abandoned(_PAGE):
        # The request may have waited out a hung store, or met a clock that has jumped: every lease has ended then.
        await runtime.session.flush()  # reads the store's clock
        if not lease.is_steady:
            return
        applied = await asyncio.gather(*(_free(runtime, key, token) for key, token in abandoned.items()))
        if len(abandoned) < _PAGE or not any(applied):
            return


async def _free(runtime: Runtime, key: str, token: bytes) -> bool:
    # Read apart from the others, so that a call that cannot be read holds none of them back.
    stored = next(iter(await load(runtime.session, [key.removeprefix(keys.call(""))])), None)
    commit = Commit(runtime, "high")
    commit.fence(key, token)
    if not stored or stored.record.get(LEASE) != token or stored.call.state not in (State.PROCESSING, State.SUSPENDED):
        commit.operations.append(Dequeue(key) if key.startswith(keys.call("")) else Enqueue(keys.CHORES, key))
        return await commit.apply()

    # A call that was only waiting, for a child or for its turn to run alone, cannot have caused the death.
    call, written = commit.take(stored), read_call(stored.record[keys.CALL])
    if call.state is State.PROCESSING and (call.deaths < ALONE_AFTER or written.state is State.PROCESSING):
        call.deaths += 1
    if call.deaths >= _REVIEW_AFTER:
        commit.review(call, "worker_lost", f"its worker died {call.deaths} times, the last three while it ran alone")
    else:
        commit.suspend(call, "worker_lost", "its worker stopped renewing its lease", until=0)
    if applied := await commit.apply():
        ids = {"task_id": call.task_id, "message_id": call.message_id, "agent_name": call.agent}
        get_logger().warning("call taken from a dead worker", **ids, deaths=call.deaths)
    return applied
