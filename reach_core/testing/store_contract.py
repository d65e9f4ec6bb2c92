"""The tests that every store passes.

class TestMyStore(StoreContract):
    @pytest.fixture
    def make_store(self, tmp_path):
        return lambda: MyStore(tmp_path / "data")
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, aclosing
from itertools import count

import pytest
import pytest_asyncio

from reach_core.storage import (
    EVERYTHING,
    LEASE,
    Add,
    AtMost,
    Batch,
    Change,
    Delete,
    Dequeue,
    Enqueue,
    Equals,
    Guard,
    Index,
    Operation,
    Put,
    Reached,
    Reply,
    Store,
    Unindex,
    Want,
    When,
)

_DEADLINE = 10
_HOUR = 3600


class Owner:
    """An open store and the owner that it serves."""

    def __init__(self, store: Store, name: str) -> None:
        self.store = store
        self.name = name
        self._numbers = count(1)

    def batch(self, *changes: Change, wants: Sequence[Want] = (), lease: float = _HOUR) -> Batch:
        return Batch(self.name, next(self._numbers), lease, changes, wants)

    async def send(self, *changes: Change, wants: Sequence[Want] = (), lease: float = _HOUR) -> Reply:
        return await self.store.exchange(self.batch(*changes, wants=wants, lease=lease))

    async def apply(self, *operations: Operation) -> Reply:
        return await self.send(change(*operations))

    async def claim(self, queue: str = "q", most: int = 100, *, lease: float = _HOUR) -> list[str]:
        return keys(await self.send(wants=[Want([queue], most)], lease=lease))

    async def record(self, key: str) -> dict[str, bytes]:
        return (await self.store.read([key]))[0]

    async def sizes(self) -> dict[str, tuple[int, int]]:
        """The numbers of ready and held keys, by queue."""
        return {queue.name: (queue.ready, queue.held) for queue in await self.store.queues()}

    def expire(self) -> None:
        self.store.renew(self.name, -1)


def change(*operations: Operation, guards: Sequence[Guard] = (), topics: Sequence[str] = ()) -> Change:
    return Change(list(guards), list(operations), list(topics))


def keys(reply: Reply) -> list[str]:
    return [claim.key for claim in reply.claims]


Join = Callable[[str], Awaitable[Owner]]


class _Records:
    async def test_put_leaves_other_fields_alone(self, ann: Owner) -> None:
        await ann.apply(Put("k", {"a": b"1", "b": b"2"}))
        await ann.apply(Put("k", {"b": b"3", "c": b""}), Put("k", {}))
        assert await ann.record("k") == {"a": b"1", "b": b"3", "c": b""}

    async def test_any_bytes_and_names_come_back_unchanged(self, ann: Owner) -> None:
        key, record = "task:1:result:审核", {"结果": bytes(range(256)), "1": b"007", "large": b"\xff\x00" * 2**19}
        reply = await ann.send(change(Put(key, record), Enqueue("审核:low", key)), wants=[Want(["审核:low"], 1)])
        assert [(claim.queue, claim.key) for claim in reply.claims] == [("审核:low", key)]
        assert reply.claims[0].record == await ann.record(key) == record | {LEASE: b"ann:1"}

    async def test_read_gives_the_named_fields_of_each_key_in_order(self, ann: Owner) -> None:
        await ann.apply(Put("a", {"x": b"1", "y": b"2"}), Put("b", {"y": b"", "z": b"4"}))
        assert await ann.store.read(["b", "none", "a", "b"], ["x", "y"]) == [
            {"y": b""},
            {},
            {"x": b"1", "y": b"2"},
            {"y": b""},
        ]
        assert await ann.store.read([]) == []

    async def test_pick_gives_one_field_of_each_record_in_order(self, ann: Owner) -> None:
        await ann.apply(Put("a", {"x": b"1", "y": b""}), Put("键", {"值": b"\xff"}))
        pairs = [("none", "x"), ("键", "值"), ("a", "none"), ("a", "y"), ("a", "x")]
        values = [None, b"\xff", None, b"", b"1"]
        assert await ann.store.pick(pairs * 2000) == values * 2000
        assert [await ann.store.pick([pair]) for pair in pairs] == [[value] for value in values]
        assert await ann.store.pick([]) == []

    async def test_delete_removes_fields_or_the_record(self, ann: Owner) -> None:
        await ann.apply(*(Put(key, {"x": b"1", "y": b"2"}) for key in "abc"))
        await ann.apply(Delete("a", ["x", "none"]), Delete("b"), Delete("c"), Put("c", {"z": b"3"}), Delete("none"))
        assert await ann.store.read(["a", "b", "c"]) == [{"y": b"2"}, {}, {"z": b"3"}]

    async def test_counters_are_exact_digits(self, ann: Owner) -> None:
        await ann.apply(
            Add("k", {"up": 2**53 - 1, "down": -(2**53), "round": 10**15, "zero": 0}), Put("k", {"n": b"5"})
        )
        await ann.apply(Add("k", {"up": 1, "n": -7}), Add("k", {"n": 1}), Add("k", {}))
        expected = {"up": 2**53, "down": -(2**53), "round": 10**15, "zero": 0, "n": -1}
        assert await ann.record("k") == {field: b"%d" % value for field, value in expected.items()}

    async def test_records_indexes_and_queues_can_share_a_name(self, ann: Owner) -> None:
        names = ["same", "format", "leases", "delayed", "queue:same", "index:same"]
        for name in names:
            await ann.apply(Put(name, {"f": b"1"}), Index(name, "m"), Enqueue(name, name))
        for name in names:
            assert await ann.record(name) == {"f": b"1"}
            assert await ann.store.scan(name, limit=9) == ["m"]
            assert await ann.claim(name) == [name]

    async def test_scan_is_in_byte_order_and_strictly_between_its_bounds(self, ann: Owner) -> None:
        await ann.apply(*(Index("i", member) for member in ["b", "a", "B", "10", "9", "b", "c", "d"]), Index("j", "z"))
        await ann.apply(Unindex("i", "d"), Unindex("i", "none"))
        scan = ann.store.scan
        assert await scan("i", limit=9) == ["10", "9", "B", "a", "b", "c"]
        assert await scan("i", after="9", before="c", limit=9) == ["B", "a", "b"]
        assert await scan("i", after="9", limit=2) == ["B", "a"]
        assert await scan("i", after="9", before="c", limit=2, reverse=True) == ["b", "a"]
        assert await scan("i", after="c", before="a", limit=9) == await scan("none", limit=9) == []

    async def test_one_change_can_be_large(self, ann: Owner) -> None:
        names = [f"{number:05}" for number in range(9000)]
        wide = dict.fromkeys(names, b"1")
        await ann.apply(Put("wide", wide), Add("sums", dict.fromkeys(names, 1)), *(Index("i", name) for name in names))
        assert await ann.store.read(["wide", "sums"], names) == [wide, wide]
        assert await ann.store.scan("i", limit=10_000) == names
        await ann.apply(*(Enqueue("q", name) for name in [*names, "last"]))
        assert await ann.claim(most=9000) == names
        assert await ann.store.read(names) == [{LEASE: b"ann:3"}] * 9000
        await ann.apply(Delete("wide", names), *map(Dequeue, names), *(Unindex("i", name) for name in names))
        assert (await ann.record("wide"), await ann.store.scan("i", limit=1)) == ({}, [])
        assert await ann.sizes() == {"q": (1, 0)}

    async def test_data_outlives_its_writer(self, ann: Owner, join: Join) -> None:
        await ann.apply(Put("k", {"f": b"1"}), Index("i", "m"), Enqueue("q", "k"))
        await ann.store.close()
        later = await join("later")
        assert await later.record("k") == {"f": b"1"}
        assert await later.store.scan("i", limit=1) == ["m"]
        assert await later.claim() == ["k"]


class _Guards:
    async def test_each_guard_holds_exactly_when_it_should(self, ann: Owner) -> None:
        await ann.apply(Put("k", {"text": b"a", "empty": b""}), Add("k", {"n": 10, "nine": 9, "ten": 10, "zero": 0}))
        holding: list[Guard] = [
            *(Equals("k", "text", b"a"), Equals("k", "empty", b""), Equals("k", "n", b"10")),
            *(Equals("k", "none", None), Equals("none", "none", None)),
            *(AtMost("k", "n", 10), AtMost("k", "none", 0)),
            *(Reached("k", "n", "nine"), Reached("k", "n", "ten"), Reached("k", "none", "zero")),
        ]
        broken: list[Guard] = [
            *(Equals("k", "text", b"b"), Equals("k", "empty", None), Equals("k", "none", b"")),
            *(AtMost("k", "n", 9), AtMost("k", "none", -1)),
            *(Reached("k", "nine", "ten"), Reached("k", "n", "none"), Reached("k", "none", "nine")),
        ]
        reply = await ann.send(*(change(guards=[guard]) for guard in broken + holding))
        assert reply.refused == dict.fromkeys(range(len(broken)), 0)

    async def test_a_refused_change_does_nothing_and_spares_the_others(self, ann: Owner) -> None:
        guards = [Equals("k", "f", None), Equals("k", "f", b"1"), Equals("k", "f", b"2")]
        refused = change(Put("no", {"f": b"1"}), Index("i", "m"), Enqueue("q", "no"), guards=guards)
        reply = await ann.send(change(Add("yes", {"n": 1})), refused, change(Add("yes", {"n": 1})))
        assert reply.refused == {1: 1}
        assert await ann.store.read(["no", "yes"]) == [{}, {"n": b"2"}]
        assert (await ann.store.scan("i", limit=1), await ann.sizes()) == ([], {})

    async def test_guards_see_earlier_changes_of_their_batch(self, ann: Owner) -> None:
        spend = change(Add("budget", {"used": 1}), guards=[AtMost("budget", "used", 1)])
        create = change(Put("k", {"f": b"1"}), guards=[Equals("k", "f", None)])
        reply = await ann.send(spend, spend, spend, create, create, change(Delete("k")), create)
        assert reply.refused == {2: 0, 4: 0}

    async def test_when_sees_the_operations_before_it(self, ann: Owner) -> None:
        await ann.apply(Put("join", {"goal": b"2"}))
        wake = When([Reached("join", "done", "goal")], [When([], [Enqueue("q", "parent")])])
        first = await ann.apply(Add("join", {"done": 1}), wake, Put("after", {"f": b"1"}))
        assert (first.refused, await ann.claim(), await ann.record("after")) == ({}, [], {"f": b"1"})
        await ann.apply(Add("join", {"done": 1}), wake)
        assert await ann.claim() == ["parent"]

    async def test_racing_owners_never_both_pass_a_guard(self, join: Join) -> None:
        async def spend(owner: Owner) -> int:
            one = change(Add("budget", {"used": 1}), guards=[AtMost("budget", "used", 49)])
            return sum([not (await owner.send(one)).refused for _ in range(25)])

        owners = [await join(name) for name in "abcd"]
        assert sum(await asyncio.gather(*map(spend, owners))) == 50


class _Queues:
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

    async def test_enqueue_moves_a_key_instead_of_repeating_it(self, ann: Owner) -> None:
        await ann.apply(*(Enqueue("q", key) for key in "abcda"))
        await ann.apply(Enqueue("q", "b"), Enqueue("other", "c"))
        assert (await ann.claim(), await ann.claim("other")) == (["d", "a", "b"], ["c"])

    async def test_dequeue_removes_a_key_that_is_held_ready_or_delayed(self, ann: Owner) -> None:
        now = (await ann.apply(Enqueue("q", "held"), Enqueue("q", "ready"), Put("held", {"f": b"1"}))).now
        await ann.send(change(Enqueue("q", "delayed", now + _HOUR)), wants=[Want(["q"], 1)])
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
        reply = await ann.apply(Enqueue("q", "later", now + _HOUR), Enqueue("q", "past", now - 1))
        assert reply.next_due == pytest.approx(now + _HOUR, abs=0.001, rel=0)
        assert await bob.claim() == ["past"]
        due = (await ann.send()).now + 0.05
        await ann.apply(Enqueue("q", "soon", due))
        async with asyncio.timeout(_DEADLINE):
            while not (reply := await bob.send(wants=[Want(["q"], 9)])).claims:
                assert reply.now <= due
                await asyncio.sleep(0.01)
        assert (keys(reply), reply.now >= due) == (["soon"], True)
        assert reply.next_due == pytest.approx(now + _HOUR, abs=0.001, rel=0)

    async def test_a_crowd_of_delayed_keys_all_become_ready(self, ann: Owner) -> None:
        due = (await ann.send()).now + 0.2
        await ann.apply(*(Enqueue("q", str(number), due) for number in range(2500)))
        async with asyncio.timeout(_DEADLINE):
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
        await ann.apply(Enqueue("q", "a"), Enqueue("q", "b"), Enqueue("timers", "t", start + _HOUR))
        end = (await ann.send()).now
        assert await ann.sizes() == {"q": (2, 1), "busy": (0, 1)}
        oldest = {queue.name: queue.oldest for queue in await ann.store.queues()}
        assert oldest["busy"] is None
        assert start - 0.01 <= (oldest["q"] or 0) <= end + 0.01

    async def test_racing_owners_never_claim_the_same_key(self, ann: Owner, join: Join) -> None:
        async def drain(owner: Owner) -> list[str]:
            taken = []
            while claimed := await owner.claim(most=3):
                taken += claimed
            return taken

        names = [f"{number:03}" for number in range(200)]
        await ann.apply(*(Enqueue("q", name) for name in names))
        shares = await asyncio.gather(*[drain(await join(name)) for name in "abcd"])
        assert sorted(key for share in shares for key in share) == names


class _Leases:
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
        async with asyncio.timeout(_DEADLINE):
            while await bob.store.abandoned(9) != {"k": b"ann:1"}:
                await asyncio.sleep(0.01)

    async def test_renewing_from_a_thread_keeps_every_key(self, ann: Owner, bob: Owner) -> None:
        await ann.send(change(Enqueue("q", "a"), Enqueue("r", "b")), wants=[Want(["q", "r"], 2)])
        ann.expire()
        await asyncio.to_thread(ann.store.renew, ann.name, _HOUR)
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


class _LostReplies:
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


class StoreContract(_Records, _Guards, _Queues, _Leases, _LostReplies):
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
        async with asyncio.timeout(_DEADLINE), aclosing(bob.store.hints()) as hints:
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
