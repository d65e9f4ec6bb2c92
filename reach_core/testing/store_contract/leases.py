"""Leases, and the keys of owners that have died."""

import asyncio

from reach_core.storage import LEASE, Enqueue, Equals, Put, Want
from reach_core.testing.store_contract.owner import DEADLINE, HOUR, Owner, change


class LeaseTests:
    async def test_keys_are_abandoned_when_the_lease_ends_until_a_change_moves_them(
        self, ann: Owner, bob: Owner
    ) -> None:
        await ann.send(change(Enqueue("q", "a"), Enqueue("r", "b"), Enqueue("q", "c")), wants=[Want(["q"], 1)])
        await ann.claim("r")
        await bob.claim()
        assert await bob.store.abandoned(9) == {}
        ann.expire()
        assert await bob.store.abandoned(9) == await bob.store.abandoned(9) == {"a": b"ann:1", "b": b"ann:2"}
        assert (len(await bob.store.abandoned(1)), await bob.claim()) == (1, [])
        await bob.send(change(Enqueue("q", "a"), guards=[Equals("a", LEASE, b"ann:1")]))
        assert (await bob.store.abandoned(9), await bob.claim()) == ({"b": b"ann:2"}, ["a"])

    async def test_a_lease_ends_by_itself(self, ann: Owner, bob: Owner) -> None:
        await ann.send(change(Enqueue("q", "k")), wants=[Want(["q"], 1)], lease=0.05)
        async with asyncio.timeout(DEADLINE):
            while await bob.store.abandoned(9) != {"k": b"ann:1"}:
                await asyncio.sleep(0.01)

    async def test_renewing_from_a_thread_keeps_every_key(self, ann: Owner, bob: Owner) -> None:
        await ann.send(change(Enqueue("q", "a"), Enqueue("r", "b")), wants=[Want(["q", "r"], 2)])
        ann.expire()
        await asyncio.to_thread(ann.store.renew, ann.name, HOUR)
        assert await bob.store.abandoned(9) == {}

    async def test_only_a_claim_extends_the_lease_and_none_shortens_it(self, ann: Owner, bob: Owner) -> None:
        await ann.send(change(Enqueue("q", "a")), wants=[Want(["q"], 1)])
        ann.expire()
        await ann.claim()
        assert list(await bob.store.abandoned(9)) == ["a"]
        await ann.send(change(Enqueue("q", "b"), Enqueue("q", "c")), wants=[Want(["q"], 1)])
        await ann.claim(lease=0)
        assert await bob.store.abandoned(9) == {}

    async def test_an_owner_that_closes_with_keys_still_abandons_them(self, ann: Owner, bob: Owner) -> None:
        await ann.send(change(Enqueue("q", "k")), wants=[Want(["q"], 1)])
        ann.expire()
        await ann.store.close()
        assert await bob.store.abandoned(9) == {"k": b"ann:1"}

    async def test_peek_works_from_threads_and_from_a_blocked_loop(self, ann: Owner) -> None:
        await ann.apply(Put("k", {"f": b"1"}))
        assert await asyncio.gather(*(asyncio.to_thread(ann.store.peek, "k", "f") for _ in range(8))) == [b"1"] * 8
        assert (ann.store.peek("k", "f"), ann.store.peek("k", "none")) == (b"1", None)
