"""What a store is asked to do. A store knows records, indexes and queues; it does not know what a call is.

- A *record* is a key with named fields of bytes. It exists while it has a field.
- An *index* is a named set of ASCII strings in byte order.
- A *queue* holds record keys, first in, first out. A key is in at most one queue, where it is delayed, ready or held.
  While it is held, and only then, its record's `LEASE` field holds the token of that claim. So a write is fenced by
  `Equals(key, LEASE, token)`, and needs no guard of its own kind.

Each of these encodes as a flat array that begins with its class name, ready for a server-side script.
"""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

LEASE = "lease"


class _Step(Struct, array_like=True, tag=True, gc=False):
    pass


class Equals(_Step):
    """Holds if the field has this value; with `None`, if it is absent."""

    key: str
    field: str
    value: bytes | None


class AtMost(_Step):
    """Holds if the counter is no higher than `limit`. An absent counter is 0."""

    key: str
    field: str
    limit: int


class Reached(_Step):
    """Holds if the record has the field `goal`, and its counter `field` is at least that high."""

    key: str
    field: str
    goal: str


Guard = Equals | AtMost | Reached


class Put(_Step):
    """Set fields, leaving the record's others as they are."""

    key: str
    fields: dict[str, bytes]


class Delete(_Step):
    """Remove these fields; with none named, the whole record. A queued record must be dequeued first."""

    key: str
    fields: Sequence[str] = ()


class Add(_Step):
    """Add to counters. A counter reads as ASCII digits, and stays within ±2**53."""

    key: str
    amounts: dict[str, int]


class Append(_Step):
    """Add one to the counter `field`, and put the value in the field that is named by the new count: "1", "2"."""

    key: str
    field: str
    value: bytes


class Index(_Step):
    """Add a member to an index, unless it is there."""

    index: str
    member: str


class Unindex(_Step):
    """Remove a member from an index, if it is there."""

    index: str
    member: str


class Enqueue(_Step):
    """Put a key at the back of a queue, once the store's clock reaches `not_before` (seconds since the epoch).

    The key leaves the place it had, so it is never queued twice, and a claim on it is void.
    """

    queue: str
    key: str
    not_before: float = 0


class Dequeue(_Step):
    """Acknowledge a key: take it out of whatever queue it is in. A claim on it is void."""

    key: str


class When(_Step):
    """Apply these operations too, if the guards hold after the operations before this one."""

    guards: Sequence[Guard]
    operations: Sequence[Operation]


Operation = Put | Delete | Add | Append | Index | Unindex | Enqueue | Dequeue | When


class Change(Struct, array_like=True, gc=False):
    """Operations that are applied in order, all or none, if every guard holds. `topics` then become hints."""

    guards: list[Guard]
    operations: list[Operation]
    topics: list[str]


class Want(Struct, array_like=True, gc=False):
    """Claim up to `count` ready keys in all, emptying each queue before turning to the next.

    With `keys`, claim only those, in the order given, passing over any that is not ready in one of the queues. The
    other keys in the queues keep their places, and such a want drains no queue.
    """

    queues: Sequence[str]
    count: int
    keys: Sequence[str] | None = None


class Batch(Struct, array_like=True, gc=False):
    """One round trip: changes in order, then claims, which already see what the changes queued.

    An `owner` sends one batch at a time and numbers them 1, 2, 3, without gaps. Claims are held under the owner's
    lease; a batch that claims anything makes that lease last at least `lease` seconds more.
    """

    owner: str
    number: int
    lease: float
    changes: Sequence[Change]
    wants: Sequence[Want]


class Claim(Struct, array_like=True, gc=False):
    """A key that is now held, with its whole record. The token in `LEASE` is `<owner>:<batch number>`."""

    queue: str
    key: str
    record: dict[str, bytes]


class Reply(Struct, gc=False):
    """What a batch did."""

    now: float
    """The store's clock, in seconds since the epoch."""
    refused: dict[int, int]
    """For each change that was not applied, by its position, the position of its first guard that did not hold."""
    claims: list[Claim]
    drained: list[str]
    """The wanted queues that were tried and gave fewer keys than there was room for."""
    filled: list[str]
    """The queues in which keys became ready, less the drained ones. Their names become hints."""
    next_due: float | None
    """When the earliest delayed key is due. The first batch after that, from any owner, makes it ready."""
    forgot: bool = False
    """Whether the store no longer knew the owner's previous batch: it has lost writes, as in a failover.

    A store that can lose writes while their owner lives must set this, or calls stay held for ever by a worker that
    believes it has finished them. It keeps each owner's last number with the data, so that both are lost together.
    """


class QueueStatus(Struct):
    """A queue that has ready or held keys. `oldest` is when the first of the ready ones became so."""

    name: str
    ready: int
    held: int
    oldest: float | None
