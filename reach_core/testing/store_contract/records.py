"""Records and indexes."""

from reach_core.storage import LEASE, Add, Append, Delete, Dequeue, Enqueue, Index, Put, Unindex, Want
from reach_core.testing.store_contract.owner import Join, Owner, change


class RecordTests:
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

    async def test_append_numbers_values_in_the_order_of_their_changes(self, ann: Owner, join: Join) -> None:
        await ann.apply(Append("k", "n", b"a"), Append("k", "n", b""))
        await (await join("bob")).apply(Append("k", "n", b"c"))
        assert await ann.record("k") == {"n": b"3", "1": b"a", "2": b"", "3": b"c"}
        await ann.apply(Delete("k"), Append("k", "n", b"d"))
        assert await ann.record("k") == {"n": b"1", "1": b"d"}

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
