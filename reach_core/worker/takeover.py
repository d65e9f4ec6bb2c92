"""Gives the calls of dead workers back to their queues, and finds the calls that kill workers.

Each death counts against every call that was running on that worker. After two, a call starts only when nothing else
is running on its worker, so a further death is most likely its own doing. After three of those it goes to review.
"""

import asyncio

from msgspec import DecodeError

from reach_core.calls.commit import Commit
from reach_core.calls.runtime import Runtime
from reach_core.calls.stored import load
from reach_core.logs import get_logger
from reach_core.protocol import keys
from reach_core.protocol.codes import Code
from reach_core.protocol.records import read_call
from reach_core.protocol.states import State
from reach_core.storage import LEASE
from reach_core.worker.lease import Lease

ALONE_AFTER = 2
_REVIEW_AFTER = ALONE_AFTER + 3
_PAGE = 1000


async def take_over(runtime: Runtime, own_lease: Lease) -> None:
    while abandoned := await runtime.store.abandoned(_PAGE):
        # After a hung store, or a jump of its clock, every lease has ended and nobody is dead. This worker's own lease
        # shows whether that has just happened, once a round trip has brought the store's clock.
        await runtime.connection.flush()
        if not own_lease.is_steady:
            return
        applied = await asyncio.gather(*(free(runtime, key, token) for key, token in abandoned.items()))
        if len(abandoned) < _PAGE or not any(applied):
            return


async def free(runtime: Runtime, key: str, token: bytes) -> bool:
    """Take one key from the dead worker that holds it under this token."""
    commit = Commit(runtime, "high")
    commit.fence(key, token)
    if not key.startswith(keys.call("")):
        commit.enqueue(keys.JOBS, key)
        return await commit.apply()

    # Read apart from the others, so that a call that cannot be read holds none of them back.
    try:
        stored = next(iter(await load(runtime.connection, [key.removeprefix(keys.call(""))])), None)
    except DecodeError:
        get_logger().error("cannot read a dead worker's call, so it is taken off its queue", key=key)
        stored = None
    if not stored or stored.record.get(LEASE) != token or stored.call.state not in (State.PROCESSING, State.SUSPENDED):
        commit.dequeue(key)
        return await commit.apply()

    # A call that was only waiting, for a child or for its turn to run alone, cannot have caused the death.
    call, had_started = commit.take(stored), read_call(stored.record[keys.CALL]).state is State.PROCESSING
    if call.state is State.PROCESSING and (call.deaths < ALONE_AFTER or had_started):
        call.deaths += 1
    if call.deaths >= _REVIEW_AFTER:
        commit.review(call, Code.WORKER_LOST, f"its worker died {call.deaths} times, the last three while it ran alone")
    else:
        commit.cut_off(call, Code.WORKER_LOST, "its worker stopped renewing its lease")
    if applied := await commit.apply():
        ids = {"task_id": call.task_id, "message_id": call.message_id, "agent_name": call.agent}
        get_logger().warning("call taken from a dead worker", **ids, deaths=call.deaths)
    return applied
