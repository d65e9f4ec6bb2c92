"""What the store leaves in Redis, and how it recovers when someone else deletes from it."""

import asyncio
from contextlib import aclosing

import pytest
from reach_redis import store

from reach_core import StoreUnavailable
from reach_core.storage import FORMAT, LEASE, Add, Dequeue, Enqueue, Equals, Put, Want
from reach_core.testing.store_contract import change

STREAM = "{reach}::queue:q"
FORMAT_ONLY = ["{reach}::format"]


def delete_entries(admin):
    admin.xdel(STREAM, *(entry for entry, _ in admin.xrange(STREAM)))


def delete_stream(admin):
    admin.delete(STREAM)


def delete_group(admin):
    admin.xgroup_destroy(STREAM, "workers")


def delete_consumer(admin):
    admin.xgroup_delconsumer(STREAM, "workers", "ann")


DAMAGE = pytest.mark.parametrize("damage", [delete_entries, delete_stream, delete_group, delete_consumer])


@pytest.fixture(autouse=True)
def upkeep_at_every_look(monkeypatch):
    monkeypatch.setattr(store, "_UPKEEP_EVERY", 0)


def consumers(admin):
    return {consumer["name"] for consumer in admin.xinfo_consumers(STREAM, "workers")}


async def test_finished_work_leaves_only_its_records(ann, bob, admin):
    await ann.apply(Put("task:1:result:a", {"f": b"1"}), Enqueue("q", "a"), Enqueue("q", "b"), Enqueue("q", "c", 2**40))
    await ann.claim(most=1)
    await bob.claim()
    await ann.apply(Dequeue("a"))
    assert (admin.xlen(STREAM), admin.xpending(STREAM, "workers")["pending"]) == (1, 1)
    await bob.apply(Dequeue("b"), Dequeue("c"))
    await ann.store.close()
    await bob.store.close()
    assert {key: admin.ttl(key) for key in admin.scan_iter()} == {"{reach}:task:1:result:a": -1, "{reach}::format": -1}


async def test_wanting_an_unknown_queue_creates_nothing(ann, admin):
    await ann.claim("unknown")
    assert sorted(admin.keys()) == ["{reach}::format", "{reach}::receipts"]


async def test_consumers_that_hold_nothing_are_forgotten(server, connect, ann, bob, admin):
    idle = await connect(server.url, "idle")
    await ann.apply(*(Enqueue("q", key) for key in "ab"))
    await ann.claim(most=1)
    await bob.claim()
    await idle.claim(lease=0)
    await ann.apply(Dequeue("a"))
    await ann.store.close()
    await bob.store.abandoned(9)
    assert consumers(admin) == set(admin.zrange("{reach}::leases", 0, -1)) == {"bob"}


async def test_the_receipt_of_a_dead_owner_goes_when_it_is_old(ann, bob, admin, monkeypatch):
    await ann.send()
    await bob.store.abandoned(9)
    assert admin.hkeys("{reach}::receipts") == ["ann"]
    monkeypatch.setattr(store, "_RECEIPT_AGE", 0)
    await bob.store.abandoned(9)
    assert admin.keys() == FORMAT_ONLY


@pytest.mark.parametrize("damage", [delete_entries, delete_stream, delete_group])
async def test_ready_keys_are_delivered_after_damage(ann, bob, admin, damage):
    names = [f"{number:04}" for number in range(1500)]
    await ann.apply(*(Enqueue("q", name) for name in names))
    damage(admin)
    await ann.apply(Enqueue("q", "new"))
    async with asyncio.timeout(30), aclosing(bob.store.hints()) as hints:
        await anext(hints)
        await bob.store.abandoned(9)
        assert await anext(hints) == ["q"]
    assert sorted(await bob.claim(most=2000)) == [*names, "new"]


@DAMAGE
async def test_a_live_owner_keeps_its_key_after_damage(ann, bob, admin, damage):
    await ann.send(change(Enqueue("q", "held"), Enqueue("q", "ready")), wants=[Want(["q"], 1)])
    damage(admin)
    assert await bob.store.abandoned(9) == {}
    assert (await bob.sizes(), await bob.claim()) == ({"q": (1, 1)}, ["ready"])
    finish = change(Dequeue("held"), Dequeue("ready"), guards=[Equals("held", LEASE, b"ann:1")])
    assert (await ann.send(finish)).refused == {}
    await ann.store.close()
    await bob.store.close()
    assert admin.keys() == FORMAT_ONLY


@DAMAGE
@pytest.mark.parametrize("closes", [False, True])
async def test_a_dead_owners_key_is_abandoned_after_damage(ann, bob, admin, damage, closes):
    await ann.send(change(Enqueue("q", "k")), wants=[Want(["q"], 1)], lease=0)
    damage(admin)
    if closes:
        await ann.store.close()
    assert await bob.store.abandoned(9) == {"k": b"ann:1"}
    await bob.apply(Enqueue("q", "k"))
    assert await bob.claim() == ["k"]


async def test_repair_leaves_whole_entries_in_their_order(ann, admin):
    await ann.apply(*(Enqueue("q", key) for key in "abcd"))
    admin.xdel(STREAM, admin.xrange(STREAM)[1][0])
    await ann.store.abandoned(9)
    assert await ann.claim() == list("acdb")


async def test_wanting_a_queue_that_lost_its_group_gives_nothing_until_it_is_repaired(ann, admin):
    await ann.apply(Enqueue("q", "k"))
    delete_group(admin)
    assert (await ann.claim(), await ann.sizes()) == ([], {"q": (1, 0)})
    await ann.store.abandoned(9)
    assert await ann.claim() == ["k"]


async def test_work_goes_on_after_a_flush_and_the_owner_is_told(ann, admin):
    await ann.send(change(Enqueue("q", "old")), wants=[Want(["q"], 1)])
    admin.flushall()
    admin.script_flush()
    reply = await ann.send(change(Dequeue("old"), guards=[Equals("old", LEASE, b"ann:1")]))
    assert (reply.refused, reply.forgot) == ({0: 0}, True)
    await ann.apply(Enqueue("q", "new"))
    assert (await ann.claim(), await ann.store.abandoned(9)) == (["new"], {})
    assert admin.get("{reach}::format") == str(FORMAT)


async def test_a_bad_operation_leaves_nothing_of_its_batch(ann):
    await ann.apply(Put("k", {"text": b"words"}))
    with pytest.raises(StoreUnavailable, match="text of k is not a counter"):
        await ann.apply(Put("other", {"f": b"1"}), Add("k", {"text": 1}))
    assert await ann.record("other") == {}
