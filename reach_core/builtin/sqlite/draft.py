"""Applies a batch's changes in memory, then writes the net effect in a handful of statements.

APSW gives up the GIL for every row and statement. One statement for many rows is several times faster,
and keeps the write lock from waiting on a busy thread hundreds of times.
"""

import json
from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any

from apsw import Connection

from reach_core.storage import (
    LEASE,
    Add,
    Append,
    AtMost,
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
    Unindex,
    When,
)

_ROWS_AT_ONCE = 100
_PAIRS = "SELECT column1, column2 FROM (VALUES {})"  # without the SELECT, SQLite scans the table for `IN (VALUES ...)`
_FETCH = "SELECT json_group_array(json_array(column1, column2, hex({}))) FROM (VALUES {{}}) CROSS JOIN {}"
_FETCH_FIELDS = _FETCH.format("value", "records ON key = column1 AND field = column2")
_FETCH_LEASES = _FETCH.format("token", "items ON key = column1 AND token IS NOT NULL")
_UPSERT = "INSERT OR FAIL INTO records VALUES {} ON CONFLICT DO UPDATE SET value = "


class Draft:
    """The database as it will be once the changes so far are written."""

    def __init__(self, database: Connection, changes: Sequence[Change], now: float) -> None:
        self._database = database
        self._now = now
        self._wiped: set[str] = set()
        self._fields: dict[str, dict[str, bytes | None]] = {}
        self._amounts: dict[str, dict[str, int]] = {}
        self._members: dict[tuple[str, str], bool] = {}
        self._items: dict[str, Enqueue | None] = {}
        self._new_items: dict[str, tuple[str, str, str, float, bytes | None]] = {}
        self.arrivals: dict[str, list[str]] = {}
        """By queue, the keys that become ready."""
        reads: set[tuple[str, str]] = set()
        for change in changes:
            _note_reads(change, reads)
        found = self._run(_FETCH_FIELDS, [pair for pair in reads if pair[1] != LEASE])
        found += self._run(_FETCH_LEASES, [pair for pair in reads if pair[1] == LEASE])
        self._stored = {
            (key, field): bytes.fromhex(value) for (rows,) in found for key, field, value in json.loads(rows)
        }

    def apply(self, change: Change | When) -> int | None:
        """Apply the change, or return the position of its first guard that does not hold."""
        for position, guard in enumerate(change.guards):
            if not self._holds(guard):
                return position
        for operation in change.operations:
            self._perform(operation)
        return None

    def take_out_of_queues(self) -> None:
        """After the last change: have the keys that were moved leave their old places, and note the `arrivals`."""
        self._run("DELETE FROM items WHERE key IN ({})", [(key,) for key in self._items])
        for key, item in self._items.items():
            if item and item.not_before > self._now:
                self._new_items[key] = key, item.queue, "", item.not_before, None
            elif item:
                self._new_items[key] = key, item.queue, item.queue, self._now, None
                self.arrivals.setdefault(item.queue, []).append(key)

    def hold(self, queue: str, key: str, place: str, token: bytes) -> bool:
        """Have one of the `arrivals` written as held. Returns `False` if the key is none of them."""
        if key not in self._new_items:
            return False
        self._new_items[key] = key, queue, place, self._now, token
        return True

    def record(self, key: str) -> dict[str, bytes]:
        """What the changes put in a record that is not in the database."""
        record = {field: value for field, value in self._fields.get(key, {}).items() if value is not None}
        for field, amount in self._amounts.get(key, {}).items():
            record[field] = b"%d" % (int(record.get(field, 0)) + amount)
        return record

    def write(self) -> set[str]:
        """Write all the rest, and return the queues in which keys became ready."""
        fields = [(key, field, value) for key, record in self._fields.items() for field, value in record.items()]
        amounts = [(key, field, b"%d" % n) for key, record in self._amounts.items() for field, n in record.items()]
        run = self._run
        run("DELETE FROM records WHERE key IN ({})", [(key,) for key in self._wiped])
        run(f"DELETE FROM records WHERE (key, field) IN ({_PAIRS})", [row[:2] for row in fields if row[2] is None])
        run(_UPSERT + "excluded.value", [row for row in fields if row[2] is not None])
        run(_UPSERT + "CAST(CAST(value AS INTEGER) + CAST(excluded.value AS INTEGER) AS BLOB)", amounts)
        run(f"DELETE FROM members WHERE (name, member) IN ({_PAIRS})", [m for m, on in self._members.items() if not on])
        run("INSERT OR IGNORE INTO members VALUES {}", [m for m, on in self._members.items() if on])
        run("INSERT OR FAIL INTO items VALUES {}", list(self._new_items.values()))
        return set(self.arrivals)

    def _holds(self, guard: Guard) -> bool:
        value = self._value(guard.key, guard.field)
        if isinstance(guard, Equals):
            return value == guard.value
        if isinstance(guard, AtMost):
            return int(value or 0) <= guard.limit
        goal = self._value(guard.key, guard.goal)
        return goal is not None and int(value or 0) >= int(goal)

    def _value(self, key: str, field: str) -> bytes | None:
        if field == LEASE:
            return None if key in self._items else self._stored.get((key, field))
        stored = None if key in self._wiped else self._stored.get((key, field))
        value = self._fields[key].get(field, stored) if key in self._fields else stored
        amount = self._amounts[key].get(field) if key in self._amounts else None
        return value if amount is None else b"%d" % (int(value or 0) + amount)

    def _perform(self, operation: Operation) -> None:
        # Exact type tests, most frequent first: this runs a dozen times a hop, and `match` takes five times as long.
        if type(operation) is Put:
            self._set(operation.key, operation.fields)
        elif type(operation) is Add:
            amounts = self._amounts.setdefault(operation.key, {})
            for field, amount in operation.amounts.items():
                amounts[field] = amounts.get(field, 0) + amount
        elif type(operation) is Index:
            self._members[operation.index, operation.member] = True
        elif type(operation) is Dequeue:
            self._items[operation.key] = None
        elif type(operation) is Enqueue:
            self._items.pop(operation.key, None)  # so that it goes to the back
            self._items[operation.key] = operation
        elif type(operation) is When:
            self.apply(operation)
        elif type(operation) is Unindex:
            self._members[operation.index, operation.member] = False
        elif type(operation) is Append:
            count = b"%d" % (int(self._value(operation.key, operation.field) or 0) + 1)
            self._set(operation.key, {operation.field: count, count.decode(): operation.value})
        elif type(operation) is Delete and operation.fields:
            self._set(operation.key, dict.fromkeys(operation.fields))
        elif type(operation) is Delete:
            self._wiped.add(operation.key)
            self._fields.pop(operation.key, None)
            self._amounts.pop(operation.key, None)

    def _set(self, key: str, fields: dict[str, bytes] | dict[str, None]) -> None:
        self._fields.setdefault(key, {}).update(fields)
        if amounts := self._amounts.get(key):
            for field in fields:
                amounts.pop(field, None)

    def _run(self, template: str, rows: Sequence[tuple[Any, ...]]) -> list[Any]:
        found = []
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = rows[start : start + _ROWS_AT_ONCE]
            values = list(chain.from_iterable(part))
            found += self._database.execute(_statement(template, len(part), len(part[0])), values).fetchall()
        return found


@cache
def _statement(template: str, rows: int, columns: int) -> str:
    return template.format(",".join([f"({','.join('?' * columns)})"] * rows))


def _note_reads(change: Change | When, reads: set[tuple[str, str]]) -> None:
    for guard in change.guards:
        reads.add((guard.key, guard.field))
        if type(guard) is Reached:
            reads.add((guard.key, guard.goal))
    for operation in change.operations:
        if type(operation) is When:
            _note_reads(operation, reads)
        elif type(operation) is Append:
            reads.add((operation.key, operation.field))
