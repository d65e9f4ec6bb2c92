"""The engine's background jobs. Some come round by the clock, and others are left in a queue by a commit.

Any worker may do a job, and doing one twice is harmless.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from reach_core.calls.cancel import sweep
from reach_core.calls.commit import Commit
from reach_core.calls.runtime import Runtime
from reach_core.calls.stored import load
from reach_core.errors import StoreUnavailable
from reach_core.logs import get_logger
from reach_core.protocol.states import State
from reach_core.storage import LEASE, Claim

_AT_ONCE = 64
_RETRY_AFTER = 10


async def every(seconds: float, job: Callable[[], Awaitable[None]], when: Callable[[], bool] = lambda: True) -> None:
    """Do a job now and then again and again, with that pause, skipping the times at which `when` is false."""
    while True:
        try:
            if when():
                await job()
        except StoreUnavailable:
            pass  # the connection reports an outage, once
        except Exception:
            get_logger().exception("a background job failed, and will be tried again")
            await asyncio.sleep(_RETRY_AFTER)
        await asyncio.sleep(seconds)


class QueuedJobs:
    """A "sweep" cancels the children of a call that has ended. An "expire" comes due at the end of a call's TTL."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._running: set[asyncio.Task[None]] = set()

    @property
    def room(self) -> int:
        return _AT_ONCE - len(self._running)

    def start(self, claim: Claim, on_done: Callable[[], None]) -> None:
        task = self._runtime.connection.spawn(self._do(claim))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        task.add_done_callback(lambda _: on_done())

    async def finish(self) -> None:
        await asyncio.gather(*self._running)

    async def _do(self, claim: Claim) -> None:
        runtime, (_, kind, message_id) = self._runtime, claim.key.split(":")
        commit = Commit(runtime)
        commit.fence(claim.key, claim.record[LEASE])
        job: Callable[[Runtime, str], Awaitable[object]] = sweep if kind == "sweep" else _expire
        try:
            await runtime.connection.patiently(partial(job, runtime, message_id))
            commit.dequeue(claim.key)
        except Exception:
            get_logger().exception("a background job failed, and will be tried again", job=kind, message_id=message_id)
            commit.enqueue(claim.queue, claim.key, runtime.connection.now() + _RETRY_AFTER)
        await commit.apply()


async def _expire(runtime: Runtime, message_id: str) -> None:
    for stored in await load(runtime.connection, [message_id]):
        if stored.call.state is State.DISPATCHED and stored.call.ttl_seconds:
            commit = Commit(runtime)
            commit.expire(commit.take(stored))
            await commit.apply()  # if a worker has just claimed it, that worker sees the deadline itself
