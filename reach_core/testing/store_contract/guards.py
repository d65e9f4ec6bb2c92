"""Guards, as one owner sees them."""

from reach_core.storage import Add, AtMost, Delete, Enqueue, Equals, Guard, Index, Put, Reached, When
from reach_core.testing.store_contract.owner import Owner, change


class GuardTests:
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
