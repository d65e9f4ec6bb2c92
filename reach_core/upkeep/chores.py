"""Work that a commit leaves for later, as an item on the engine's own queue. Any worker does it; twice is harmless."""

import asyncio
from collections.abc import Callable

from reach_core.engine.commit import Commit
from reach_core.engine.runtime import Runtime
from reach_core.engine.stored import load
from reach_core.logs import get_logger
from reach_core.protocol.states import State
from reach_core.storage import LEASE, Claim, Dequeue, Enqueue
from reach_core.upkeep.cancel import sweep

_AT_ONCE = 64
_RETRY_AFTER = 10


class Chores:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._running: set[asyncio.Task[None]] = set()

    @property
    def room(self) -> int:
        return _AT_ONCE - len(self._running)

    def start(self, claim: Claim, on_done: Callable[[], None]) -> None:
        task = self._runtime.session.spawn(self._do(claim))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        task.add_done_callback(lambda _: on_done())

    async def finish(self) -> None:
        await asyncio.gather(*self._running)

    async def _do(self, claim: Claim) -> None:
        runtime, (_, kind, message_id) = self._runtime, claim.key.split(":")
        commit = Commit(runtime)
        commit.fence(claim.key, claim.record[LEASE])
        try:
            await runtime.session.patiently(lambda: (sweep if kind == "sweep" else _expire)(runtime, message_id))
            commit.operations.append(Dequeue(claim.key))
        except Exception:
            get_logger().exception("a chore failed, and will be tried again", chore=kind, message_id=message_id)
            commit.operations.append(Enqueue(claim.queue, claim.key, runtime.session.now() + _RETRY_AFTER))
        await commit.apply()


async def _expire(runtime: Runtime, message_id: str) -> list[str]:
    for stored in await load(runtime.session, [message_id]):
        if stored.call.state is State.DISPATCHED and stored.call.ttl_seconds:
            commit = Commit(runtime)
            commit.expire(commit.take(stored))
            await commit.apply()  # if a worker has just claimed it, that worker sees the deadline itself
    return []
