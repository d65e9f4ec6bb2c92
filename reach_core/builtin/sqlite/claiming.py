"""Hands out ready keys, within the transaction of a batch whose draft has not been written yet.

Most keys are claimed by the very batch that queues them. Those go straight to their owner, and never into the queue.
"""

import json
from collections.abc import Iterable, Iterator

from apsw import Connection

from reach_core.builtin.sqlite.draft import Draft
from reach_core.storage import LEASE, Batch, Claim, Reply, Want

_MOST_KEYS = 10_000
_MOST_BYTES = 32_000_000

# Each of these gives one row, since APSW lets go of the GIL for every row.
_HEAD = "SELECT json_group_array(key) FROM (SELECT key FROM items WHERE place = ? ORDER BY at, rowid LIMIT ?)"
_PLACES = "SELECT json_group_object(items.key, place) FROM json_each(?) each JOIN items ON items.key = each.value"
_SIZES = """
    SELECT json_group_array((SELECT sum(length(value)) FROM records WHERE key = each.value)) FROM json_each(?) each"""
_HOLD = "UPDATE items SET place = ?, token = ? WHERE key IN (SELECT value FROM json_each(?))"
_EXTEND = """
    INSERT INTO owners VALUES (?1, ?2 + 0.05) ON CONFLICT DO UPDATE SET until = excluded.until WHERE until < ?2"""
"""The lease gets a little more than was asked for, so that the next few batches need not write it again."""


def as_json(values: Iterable[object]) -> str:
    """A list as one parameter of a statement, for `json_each`."""
    return json.dumps(list(values), ensure_ascii=False)


def token_of(batch: Batch) -> bytes:
    return f"{batch.owner}:{batch.number}".encode()


def claim(database: Connection, draft: Draft, batch: Batch, reply: Reply) -> None:
    """Fill in the reply's `claims` and `drained`. A claim whose record is not wholly in the draft gets an empty one."""
    chosen: dict[str, str] = {}  # the queue of each key
    for want in batch.wants:
        if want.keys is None:
            reply.drained += _choose_first(database, draft, want, chosen)
        else:
            _choose_named(database, draft, want, chosen)
    if not chosen:
        return

    place, token, size, queued_earlier = f" {batch.owner}", token_of(batch), 0, []
    stored_sizes = json.loads(database.execute(_SIZES, (as_json(chosen),)).get)
    for (key, queue), stored_size in zip(chosen.items(), stored_sizes, strict=True):
        if size > _MOST_BYTES:
            reply.drained.clear()  # some of the chosen keys stay in their queues
            break
        record = draft.record(key)
        size += (stored_size or 0) + sum(map(len, record.values()))
        if not draft.hold(queue, key, place, token):
            queued_earlier.append(key)
        record[LEASE] = token
        reply.claims.append(Claim(queue, key, record if stored_size is None else {}))
    if queued_earlier:
        database.execute(_HOLD, (place, token, as_json(queued_earlier)))
    database.execute(_EXTEND, (batch.owner, reply.now + batch.lease))


def _choose_first(database: Connection, draft: Draft, want: Want, chosen: dict[str, str]) -> Iterator[str]:
    """Yields the queues that it drains."""
    most = len(chosen) + min(want.count, _MOST_KEYS)
    for queue in want.queues:
        if len(chosen) == most:
            return
        stored = json.loads(database.execute(_HEAD, (queue, most)).get)  # an earlier want may have chosen some
        for key in (*stored, *draft.arrivals.get(queue, ())):
            chosen.setdefault(key, queue)
            if len(chosen) == most:
                return
        yield queue


def _choose_named(database: Connection, draft: Draft, want: Want, chosen: dict[str, str]) -> None:
    most, names = len(chosen) + min(want.count, _MOST_KEYS), want.keys or ()
    places = json.loads(database.execute(_PLACES, (as_json(names),)).get)
    places |= {key: queue for queue in want.queues for key in draft.arrivals.get(queue, ())}
    for key in names:
        if len(chosen) < most and places.get(key) in want.queues:
            chosen.setdefault(key, places[key])
