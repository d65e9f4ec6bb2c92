"""A Redis that is at its `maxmemory`."""

import pytest

from reach_core import StoreUnavailable
from reach_core.storage import LEASE, Add, Delete, Dequeue, Enqueue, Equals, Index, Put, Unindex, Want, When
from reach_core.testing.store_contract import change
from tests.support.project import until


@pytest.mark.parametrize(
    "growth",
    [
        Put("j", {"f": b"1"}),
        Add("j", {"down": -1, "up": 1}),
        Index("i", "m"),
        Enqueue("r", "j"),
        When([], [Index("i", "m")]),
    ],
    ids=lambda operation: type(operation).__name__,
)
async def test_a_batch_that_adds_anything_is_refused_whole_and_taken_later(ann, admin, growth):
    await ann.send(change(Enqueue("q", "k")), wants=[Want(["q"], 1)])
    before = sorted(admin.keys())
    admin.config_set("maxmemory", 1)
    batch = ann.batch(change(Dequeue("k")), change(growth))
    with pytest.raises(StoreUnavailable, match="is full"):
        await ann.store.exchange(batch)
    assert (await ann.record("k"), sorted(admin.keys())) == ({LEASE: b"ann:1"}, before)
    admin.config_set("maxmemory", 0)
    assert not (await ann.store.exchange(batch)).forgot
    assert await ann.record("k") == {}


async def test_nothing_is_claimed(ann, admin):
    await ann.apply(Enqueue("q", "k"))
    admin.config_set("maxmemory", 1)
    with pytest.raises(StoreUnavailable, match="is full"):
        await ann.claim()
    assert await ann.sizes() == {"q": (1, 0)}


async def test_a_batch_that_only_frees_memory_is_applied_once(server, connect, ann, admin):
    await ann.apply(Put("a", {"f": b"1"}), Put("b", {"f": b"1"}), Add("sum", {"n": 2}), Index("i", "a"))
    await ann.apply(Enqueue("q", "a"))
    admin.config_set("maxmemory", 1)
    newcomer = await connect(server.url, "newcomer")
    removal = [Dequeue("a"), Delete("a"), Unindex("i", "a"), Add("sum", {"n": -1}), When([], [Delete("b", ["f"])])]
    batch = newcomer.batch(change(*removal), change(Delete("sum"), guards=[Equals("a", "f", b"1")]))
    for _ in range(2):
        assert (await newcomer.store.exchange(batch)).refused == {1: 0}
    assert await ann.store.read(["a", "b", "sum"]) == [{}, {}, {"n": b"1"}]
    assert (await ann.store.scan("i", limit=1), await ann.sizes()) == ([], {})


async def test_a_key_that_falls_due_does_not_stand_in_the_way_of_freeing(ann, admin):
    due = (await ann.send()).now + 0.1
    await ann.apply(Put("k", {"f": b"1"}), Enqueue("q", "timer", due))
    admin.config_set("maxmemory", 1)
    await until(lambda: admin.info()["server_time_usec"] / 1e6 > due)
    await ann.apply(Delete("k"))
    assert (await ann.record("k"), await ann.sizes()) == ({}, {"q": (1, 0)})


async def test_a_lease_can_still_be_renewed(ann, bob, admin):
    await ann.send(change(Enqueue("q", "k")), wants=[Want(["q"], 1)], lease=0)
    admin.config_set("maxmemory", 1)
    assert list(await bob.store.abandoned(9)) == ["k"]
    ann.store.renew("ann", 3600)
    assert await bob.store.abandoned(9) == {}


async def test_a_batch_that_crosses_the_limit_is_applied_whole_and_deleting_makes_room(ann, bob, admin):
    admin.config_set("maxmemory", admin.info()["used_memory"] + 3 * 2**20)
    with pytest.raises(StoreUnavailable, match="is full"):
        for number in range(100):
            await ann.apply(*(Put(f"{number}:{part}", {"f": bytes(10_000)}) for part in range(20)))
    stored = admin.keys("{reach}:[0-9]*")
    assert len(stored) == 20 * number > 0
    await bob.apply(*(Delete(key.removeprefix("{reach}:")) for key in stored))
    await bob.apply(Put("k", {"f": b"1"}))
    assert await bob.record("k") == {"f": b"1"}
