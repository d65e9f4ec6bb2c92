"""Queues and claims."""

import asyncio

import pytest

from reach_core.storage import LEASE, Add, Delete, Dequeue, Enqueue, Equals, Operation, Put, Want
from reach_core.testing.store_contract.owner import DEADLINE, HOUR, Owner, change, keys


class QueueTests:
    async def test_keys_are_claimed_once_and_in_order(self, ann: Owner, bob: Owner) -> None:
        await ann.apply(*(Enqueue("q", key) for key in "cabd"))
        assert (await ann.claim(most=1), await bob.claim(most=2)) == (["c"], ["a", "b"])
        assert (await ann.claim(), await bob.claim()) == (["d"], [])

    async def test_a_claim_sees_its_own_batch_and_has_the_whole_record(self, ann: Owner) -> None:
        await ann.apply(Put("k", {"old": b"1", "new": b"1", "gone": b"1"}))
        edit = change(Put("k", {"new": b"2"}), Add("k", {"n": 3}), Delete("k", ["gone"]), Enqueue("q", "k"))
        [claim] = (await ann.send(edit, wants=[Want(["q"], 1)])).claims
        assert claim.record == await ann.record("k") == {"old": b"1", "new": b"2", "n": b"3", LEASE: b"ann:2"}

    async def test_a_queued_key_needs_no_record(self, ann: Owner) -> None:
        reply = await ann.send(change(Enqueue("q", "k")), wants=[Want(["q"], 1)])
        assert reply.claims[0].record == {LEASE: b"ann:1"}
        await ann.apply(Dequeue("k"), Dequeue("never-queued"))
        assert (await ann.record("k"), await ann.sizes()) == ({}, {})

    async def test_a_want_empties_each_queue_before_the_next(self, ann: Owner) -> None:
        fill = change(*(Enqueue(queue, f"{queue}{number}") for queue in "abcde" for number in (1, 2)))
        reply = await ann.send(fill, wants=[Want(["none", "b", "a", "c"], 3), Want(["d"], 2), Want(["e"], 0)])
        assert keys(reply) == ["b1", "b2", "a1", "d1", "d2"]
        assert (sorted(reply.drained), sorted(reply.filled)) == (["b", "none"], ["a", "c", "d", "e"])

    async def test_the_held_keys_are_those_of_every_owner_and_queue(self, ann: Owner, bob: Owner) -> None:
        assert await ann.store.held() == []
        now = (await ann.send(change(*(Enqueue("q", key) for key in "abcde")), wants=[Want(["q"], 3)])).now
        fill = change(Enqueue("r", "f"), Enqueue("r", "delayed", now + HOUR), Dequeue("b"))
        await bob.send(fill, wants=[Want(["r"], 9), Want(["q"], 1, ["e"])])
        assert sorted(await ann.store.held()) == ["a", "c", "e", "f"]

    async def test_named_keys_are_claimed_out_of_turn_and_the_others_stay(self, ann: Owner, bob: Owner) -> None:
        await ann.apply(*(Enqueue("q", key) for key in "abcde"), Put("d", {"f": b"1"}))
        reply = await ann.send(change(Enqueue("r", "f")), wants=[Want(["q", "r"], 3, ["d", "f", "d", "b", "a"])])
        assert [(claim.queue, claim.key) for claim in reply.claims] == [("q", "d"), ("r", "f"), ("q", "b")]
        assert reply.claims[0].record == await ann.record("d") == {"f": b"1", LEASE: b"ann:2"}
        assert await ann.sizes() == {"q": (3, 2), "r": (0, 1)}
        assert await bob.claim() == ["a", "c", "e"]
        ann.expire()
        assert await bob.store.abandoned(9) == dict.fromkeys("bdf", b"ann:2")

    async def test_a_named_key_is_claimed_only_if_ready_in_a_wanted_queue(self, ann: Owner, bob: Owner) -> None:
        now = (await bob.send(change(Enqueue("q", "held")), wants=[Want(["q"], 1)])).now
        fill = change(Enqueue("q", "delayed", now + HOUR), Enqueue("r", "elsewhere"), Enqueue("q", "unnamed"))
        wants = [Want(["q"], 9, ["held", "delayed", "elsewhere", "unknown"]), Want(["q"], 9, [])]
        reply = await ann.send(fill, wants=wants)
        assert (reply.claims, reply.drained, sorted(reply.filled)) == ([], [], ["q", "r"])

    async def test_large_named_records_are_claimed_a_few_at_a_time(self, ann: Owner) -> None:
        for key in "abcde":
            await ann.apply(Put(key, {"payload": bytes(12 * 2**20)}), Enqueue("q", key))
        claimed = keys(await ann.send(wants=[Want(["q"], 9, list("abcde"))]))
        assert 0 < len(claimed) < 5
        assert claimed + await ann.claim() + await ann.claim() == list("abcde")

    async def test_enqueue_moves_a_key_instead_of_repeating_it(self, ann: Owner) -> None:
        await ann.apply(*(Enqueue("q", key) for key in "abcda"))
        await ann.apply(Enqueue("q", "b"), Enqueue("other", "c"))
        assert (await ann.claim(), await ann.claim("other")) == (["d", "a", "b"], ["c"])

    async def test_dequeue_removes_a_key_that_is_held_ready_or_delayed(self, ann: Owner) -> None:
        now = (await ann.apply(Enqueue("q", "held"), Enqueue("q", "ready"), Put("held", {"f": b"1"}))).now
        await ann.send(change(Enqueue("q", "delayed", now + HOUR)), wants=[Want(["q"], 1)])
        reply = await ann.apply(Dequeue("held"), Dequeue("ready"), Dequeue("delayed"))
        assert (reply.next_due, await ann.sizes(), await ann.claim()) == (None, {}, [])
        assert await ann.record("held") == {"f": b"1"}

    @pytest.mark.parametrize("move", [Dequeue("k"), Enqueue("q", "k"), Enqueue("q", "k", 2.0**40)], ids=repr)
    async def test_moving_a_held_key_fences_its_owner(self, ann: Owner, bob: Owner, move: Operation) -> None:
        await ann.send(change(Enqueue("q", "k")), wants=[Want(["q"], 1)])
        fenced = change(Add("k", {"writes": 1}), guards=[Equals("k", LEASE, b"ann:1")])
        assert (await bob.send(fenced, change(move), fenced)).refused == {2: 0}
        assert (await ann.send(fenced)).refused == {0: 0}
        assert await ann.record("k") == {"writes": b"1"}

    async def test_each_claim_has_its_own_token(self, ann: Owner) -> None:
        replies = [await ann.send(change(Enqueue("q", "k")), wants=[Want(["q"], 1)]) for _ in range(2)]
        assert [reply.claims[0].record[LEASE] for reply in replies] == [b"ann:1", b"ann:2"]

    async def test_delayed_keys_become_ready_when_due_for_any_owner(self, ann: Owner, bob: Owner) -> None:
        now = (await ann.send()).now
        reply = await ann.apply(Enqueue("q", "later", now + HOUR), Enqueue("q", "past", now - 1))
        assert reply.next_due == pytest.approx(now + HOUR, abs=0.001, rel=0)
        assert await bob.claim() == ["past"]
        due = (await ann.send()).now + 0.05
        await ann.apply(Enqueue("q", "soon", due))
        async with asyncio.timeout(DEADLINE):
            while not (reply := await bob.send(wants=[Want(["q"], 9)])).claims:
                assert reply.now <= due
                await asyncio.sleep(0.01)
        assert (keys(reply), reply.now >= due) == (["soon"], True)
        assert reply.next_due == pytest.approx(now + HOUR, abs=0.001, rel=0)

    async def test_a_crowd_of_delayed_keys_all_become_ready(self, ann: Owner) -> None:
        due = (await ann.send()).now + 0.2
        await ann.apply(*(Enqueue("q", str(number), due) for number in range(2500)))
        async with asyncio.timeout(DEADLINE):
            while (await ann.send()).next_due:
                await asyncio.sleep(0.01)
        assert await ann.sizes() == {"q": (2500, 0)}

    async def test_large_records_are_claimed_a_few_at_a_time(self, ann: Owner, bob: Owner) -> None:
        for key in "abcde":
            await ann.apply(Put(key, {"payload": bytes(12 * 2**20)}), Enqueue("q", key))
        reply = await ann.send(wants=[Want(["q"], 9)])
        assert 0 < len(reply.claims) < 5
        assert reply.drained == []
        assert await ann.sizes() == {"q": (5 - len(reply.claims), len(reply.claims))}
        assert keys(reply) + await bob.claim() + await bob.claim() == list("abcde")

    async def test_queues_tell_what_is_ready_held_and_oldest(self, ann: Owner) -> None:
        start = (await ann.apply(Enqueue("q", "held"), Enqueue("busy", "only"))).now
        await ann.send(wants=[Want(["q", "busy"], 2)])
        await ann.apply(Enqueue("q", "a"), Enqueue("q", "b"), Enqueue("timers", "t", start + HOUR))
        end = (await ann.send()).now
        assert await ann.sizes() == {"q": (2, 1), "busy": (0, 1)}
        oldest = {queue.name: queue.oldest for queue in await ann.store.queues()}
        assert oldest["busy"] is None
        assert start - 0.01 <= (oldest["q"] or 0) <= end + 0.01
