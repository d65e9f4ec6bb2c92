"""The tests that every store passes.

class TestMyStore(StoreContract):
    @pytest.fixture
    def make_store(self, tmp_path):
        return lambda: MyStore(tmp_path / "data")
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing

import pytest
import pytest_asyncio

from reach_core.storage import EVERYTHING, Enqueue, Equals, Put, Store, Want
from reach_core.testing.store_contract.guards import GuardTests
from reach_core.testing.store_contract.leases import LeaseTests
from reach_core.testing.store_contract.losses import LostReplyTests, LostWriteTests
from reach_core.testing.store_contract.owner import DEADLINE, Join, Owner, change, keys
from reach_core.testing.store_contract.queues import QueueTests
from reach_core.testing.store_contract.races import RaceTests
from reach_core.testing.store_contract.records import RecordTests

__all__ = ["Owner", "StoreContract", "change", "keys"]


class StoreContract(RecordTests, GuardTests, QueueTests, LeaseTests, LostReplyTests, LostWriteTests, RaceTests):
    """Subclass this under a name that begins with `Test`, and supply `make_store`. Needs pytest-asyncio."""

    pytestmark = pytest.mark.asyncio

    @pytest.fixture
    def make_store(self) -> Callable[[], Store]:
        """Return a function that makes unopened stores, all on the same data, which is empty at first."""
        raise NotImplementedError("a subclass of StoreContract supplies the fixture make_store")

    @pytest_asyncio.fixture
    async def join(self, make_store: Callable[[], Store]) -> AsyncIterator[Join]:
        """Open one more store for an owner of this name. It is closed after the test."""

        async def join(name: str) -> Owner:
            store = make_store()
            await store.open()
            stack.push_async_callback(store.close)
            return Owner(store, name)

        async with AsyncExitStack() as stack:
            yield join

    @pytest_asyncio.fixture
    async def ann(self, join: Join) -> Owner:
        return await join("ann")

    @pytest_asyncio.fixture
    async def bob(self, join: Join) -> Owner:
        return await join("bob")

    async def test_hints_tell_of_what_other_instances_applied(self, ann: Owner, bob: Owner) -> None:
        async with asyncio.timeout(DEADLINE), aclosing(bob.store.hints()) as hints:
            assert await anext(hints) == [EVERYTHING]
            await bob.send(change(Put("k", {"f": b"1"}), topics=["own"]))
            await ann.send(change(topics=["refused"], guards=[Equals("k", "f", None)]))
            await ann.send(change(Enqueue("drained", "a")), wants=[Want(["drained"], 2)])
            await ann.send(change(Enqueue("filled", "b"), topics=["task:审核"]), change(topics=["bare"]))
            heard: set[str] = set()
            while not heard >= {"filled", "task:审核", "bare"}:
                heard.update(await anext(hints))
            assert heard == {"filled", "task:审核", "bare"}

    async def test_health_describes_the_store(self, ann: Owner) -> None:
        await ann.apply(Put("k", {"f": b"1"}))
        health = await ann.store.health()
        assert all([health.kind, health.location, health.durability, health.used_bytes > 0])
