"""The engine's background jobs. Some come round by the clock, and others are left in a queue by a commit.

Any worker may do a job, and doing one twice is harmless.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from reach_core.calls.cancel import sweep
from reach_core.calls.commit import Commit
from reach_core.calls.runtime import Runtime
from reach_core.calls.signals import Mailbox, report_unread
from reach_core.calls.stored import load
from reach_core.calls.turns import pass_turn, start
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
    """Does the jobs that commits leave in the queue. A job that is left again while it runs is done again."""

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
        runtime, (_, kind, subject) = self._runtime, claim.key.split(":", 2)
        commit = Commit(runtime)
        commit.fence(claim.key, claim.record[LEASE])
        try:
            await runtime.connection.patiently(partial(_JOBS[kind], runtime, subject))
            commit.dequeue(claim.key)
        except Exception:
            get_logger().exception("a background job failed, and will be tried again", job=kind, subject=subject)
            commit.enqueue(claim.queue, claim.key, runtime.connection.now() + _RETRY_AFTER)
        await commit.apply()


async def _expire(runtime: Runtime, message_id: str) -> None:
    for stored in await load(runtime.connection, [message_id]):
        if stored.call.state is State.DISPATCHED and stored.call.ttl_seconds:
            commit = Commit(runtime)
            commit.expire(commit.take(stored))
            await commit.apply()  # if a worker has just claimed it, that worker sees the deadline itself


async def _wake_listeners(runtime: Runtime, subject: str) -> None:
    task_id, _, name = subject.partition(":")
    await Mailbox(task_id, name).wake_listeners(runtime)


_JOBS: dict[str, Callable[[Runtime, str], Awaitable[object]]] = {
    "sweep": sweep,
    "expire": _expire,
    "start": start,
    "turn": pass_turn,
    "signal": _wake_listeners,
    "unread": report_unread,
}
