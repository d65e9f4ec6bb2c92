"""Owners that send at the same moment, each through its own store. The result must be that of some serial order.

Each race is run in two ways. On one event loop, it catches a store that awaits between reading and writing. With a
thread for each owner, it catches one that blocks between them.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack
from typing import Any, TypeVar

import pytest
import pytest_asyncio

from reach_core.storage import (
    LEASE,
    Add,
    AtMost,
    Change,
    Claim,
    Delete,
    Dequeue,
    Enqueue,
    Equals,
    Put,
    Reached,
    Reply,
    Store,
    Want,
    When,
)
from reach_core.testing.store_contract.owner import HOUR, Join, Owner, change

_T = TypeVar("_T")
_ROUNDS = 100


class _OwnerInThread(Owner):
    """Its store lives on an event loop in another thread."""

    def __init__(self, store: Store, name: str) -> None:
        super().__init__(store, name)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    async def open(self) -> None:
        self._thread.start()
        await self._in_thread(self.store.open())

    async def close(self) -> None:
        try:
            await self._in_thread(self.store.close())
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def send(self, *changes: Change, wants: Sequence[Want] = (), lease: float = HOUR) -> Reply:
        return await self._in_thread(super().send(*changes, wants=wants, lease=lease))

    async def _in_thread(self, work: Coroutine[Any, Any, _T]) -> _T:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))


# A parent call that waits for its child can be unloaded from its worker's memory, and must then be queued again when
# the child has ended. Both changes end with the same test, so whichever is applied second queues the parent. They write
# different fields: a store that only looks for conflicting writes lets each miss the other, and the parent never wakes.


def _wake(parent: str) -> When:
    unloaded_and_answered = (Reached(parent, "ended", "wake_after"), Equals(parent, LEASE, None))
    return When(unloaded_and_answered, [Delete(parent, ["wake_after"]), Enqueue("woken", parent)])


def _unload(parent: Claim) -> Change:
    key = parent.key
    still_held = Equals(key, LEASE, parent.record[LEASE])
    return change(Dequeue(key), Put(key, {"wake_after": b"1"}), _wake(key), guards=[still_held])


def _end_child(parent: Claim) -> Change:
    return change(Add(parent.key, {"ended": 1}), _wake(parent.key))


async def _hold_parents(owner: Owner, number: int) -> list[Claim]:
    parents = change(*(Enqueue("q", f"parent{position}") for position in range(number)))
    return (await owner.send(parents, wants=[Want(["q"], number)])).claims


class RaceTests:
    @pytest_asyncio.fixture(params=["one loop", "threads"])
    async def join_race(
        self, request: pytest.FixtureRequest, join: Join, make_store: Callable[[], Store]
    ) -> AsyncIterator[Join]:
        """Like `join`, but the owner may be in another thread, so it can only send batches."""

        async def join_in_thread(name: str) -> Owner:
            owner = _OwnerInThread(make_store(), name)
            stack.push_async_callback(owner.close)
            await owner.open()
            return owner

        async with AsyncExitStack() as stack:
            yield join if request.param == "one loop" else join_in_thread

    async def test_a_parent_wakes_whether_it_unloads_before_or_after_its_child_ends(
        self, ann: Owner, bob: Owner
    ) -> None:
        first, second = await _hold_parents(ann, 2)
        await ann.send(_unload(first))
        await bob.send(_end_child(second))
        assert await ann.claim("woken") == []
        await bob.send(_end_child(first))
        await ann.send(_unload(second))
        assert await ann.claim("woken") == [first.key, second.key]

    async def test_a_parent_that_unloads_just_as_its_child_ends_wakes(self, ann: Owner, join_race: Join) -> None:
        parents_worker, childs_worker = await join_race("a"), await join_race("b")
        for parent in await _hold_parents(parents_worker, _ROUNDS):
            await asyncio.gather(parents_worker.send(_unload(parent)), childs_worker.send(_end_child(parent)))
            assert await ann.record(parent.key) == {"ended": b"1"}
            assert await ann.claim("woken") == [parent.key]

    async def test_racing_owners_never_both_pass_a_guard(self, ann: Owner, join_race: Join) -> None:
        owners = [await join_race(name) for name in "abcd"]
        for key in map(str, range(_ROUNDS)):
            spend = change(Add(key, {"used": 1}), guards=[AtMost(key, "used", 0)])
            replies = await asyncio.gather(*(owner.send(spend) for owner in owners))
            assert [reply.refused for reply in replies].count({}) == 1
            assert await ann.record(key) == {"used": b"1"}

    async def test_racing_owners_never_claim_the_same_key(self, ann: Owner, join_race: Join) -> None:
        async def drain(owner: Owner) -> list[str]:
            taken = []
            while claimed := await owner.claim(most=3):
                taken += claimed
            return taken

        names = [f"{number:03}" for number in range(200)]
        await ann.apply(*(Enqueue("q", name) for name in names))
        owners = [await join_race(name) for name in "abcd"]
        shares = await asyncio.gather(*map(drain, owners))
        assert sorted(key for share in shares for key in share) == names
