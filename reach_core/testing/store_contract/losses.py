"""Batch numbers, which make up for a lost reply and reveal lost writes."""

import asyncio

import pytest

from reach_core.storage import Add, Dequeue, Enqueue, Equals, Put, Want
from reach_core.testing.store_contract.owner import Join, Owner, change, keys


class LostReplyTests:
    async def test_a_repeated_batch_applies_nothing_and_gets_the_same_answer(self, ann: Owner) -> None:
        fill = change(Add("a", {"n": 1}), *(Enqueue("q", key) for key in "abc"), guards=[Equals("a", "n", None)])
        batch = ann.batch(fill, fill, wants=[Want(["q"], 2)])
        first, second = await ann.store.exchange(batch), await ann.store.exchange(batch)
        assert (second.refused, second.claims) == (first.refused, first.claims)
        assert (second.refused, keys(second), second.claims[0].record["n"]) == ({1: 0}, ["a", "b"], b"1")
        assert await ann.sizes() == {"q": (1, 2)}

    async def test_a_repeated_batch_omits_claims_that_were_taken_away(self, ann: Owner, bob: Owner) -> None:
        batch = ann.batch(change(*(Enqueue("q", key) for key in "abc")), wants=[Want(["q"], 3)])
        await ann.store.exchange(batch)
        await bob.send(change(Enqueue("q", "a"), Dequeue("c")), wants=[Want(["q"], 1)])
        assert keys(await ann.store.exchange(batch)) == ["b"]

    async def test_a_batch_is_remembered_after_the_lease_has_ended(self, ann: Owner, bob: Owner) -> None:
        batch = ann.batch(change(Add("k", {"n": 1})))
        await ann.store.exchange(batch)
        ann.expire()
        await bob.store.abandoned(9)
        await ann.store.exchange(batch)
        assert await ann.record("k") == {"n": b"1"}

    async def test_an_overtaken_batch_applies_nothing(self, ann: Owner) -> None:
        late = ann.batch(change(Put("k", {"f": b"1"})), wants=[Want(["q"], 1)])
        await ann.apply(Enqueue("q", "k"))
        assert (await ann.store.exchange(late)).claims == []
        assert await ann.record("k") == {}

    async def test_a_batch_whose_sender_gave_up_can_be_sent_again(self, ann: Owner) -> None:
        for turns in range(10):
            batch = ann.batch(change(Add("k", {"n": 1})))
            attempt = asyncio.create_task(ann.store.exchange(batch))
            for _ in range(turns):
                await asyncio.sleep(0)
            attempt.cancel()
            await asyncio.wait([attempt])
            await ann.store.exchange(batch)
            assert await ann.record("k") == {"n": b"%d" % (turns + 1)}


class LostWriteTests:
    """A store that has lost an owner's latest batch sees a gap in its numbers, so these tests leave a batch unsent."""

    can_lose_writes = True
    """Set this to `False` only if no write can be lost while its owner lives on, as with a file on the same machine."""

    @pytest.fixture
    def _if_it_can_lose_writes(self) -> None:
        if not self.can_lose_writes:
            pytest.skip("this store cannot lose writes while their owner lives")

    async def test_forgot_is_not_set_while_nothing_is_lost(self, ann: Owner, bob: Owner) -> None:
        replies = [await ann.send(), await bob.send(), await ann.send(change(guards=[Equals("k", "f", b"1")]))]
        ann.expire()
        await bob.store.abandoned(9)
        repeated = ann.batch(change(Put("k", {"f": b"1"})))
        replies += [await ann.store.exchange(repeated), await ann.store.exchange(repeated), await ann.send()]
        assert [reply.forgot for reply in replies] == [False] * 6

    @pytest.mark.usefixtures("_if_it_can_lose_writes")
    @pytest.mark.parametrize("kept", [0, 2])
    async def test_forgot_is_set_once_after_a_lost_batch(self, ann: Owner, bob: Owner, kept: int) -> None:
        for _ in range(kept):
            await ann.send()
        ann.batch()  # never sent
        reply = await ann.send(change(Enqueue("q", "k")), wants=[Want(["q"], 1)])
        assert (reply.forgot, keys(reply)) == (True, ["k"])
        assert not (await ann.send()).forgot
        assert not (await bob.send()).forgot

    @pytest.mark.usefixtures("_if_it_can_lose_writes")
    async def test_forgot_is_set_again_when_its_batch_is_repeated(self, ann: Owner) -> None:
        ann.batch()  # never sent
        batch = ann.batch()
        assert [(await ann.store.exchange(batch)).forgot for _ in range(2)] == [True, True]

    @pytest.mark.usefixtures("_if_it_can_lose_writes")
    async def test_batch_numbers_are_kept_with_the_data(self, ann: Owner, join: Join) -> None:
        """A number that only the instance remembered would outlast a loss of the data, and so would hide it."""
        await ann.send()
        ann.store = (await join("ann")).store
        assert not (await ann.send()).forgot
        ann.batch()  # never sent
        ann.store = (await join("ann")).store
        assert (await ann.send()).forgot
