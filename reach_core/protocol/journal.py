"""What a call's journal holds: an entry for each effect, and the order in which they started and ended.

The journal is one record, and an entry's field is its id. The order is stored in numbered parts. To save a write, a
part travels inside an entry that is being written anyway, and gets a field of its own only if there is none. When the
order is changed in the middle, it is stored whole in the field `ORDER`, which replaces all the parts so far.
"""

from __future__ import annotations

from typing import Any, Literal

from msgspec import Struct, json

ORDER = "order"
ORDER_PART = "order:"  # then its number
EMITTED = "emitted:"  # then the digest of an event. It counts how often the call has emitted that event


class Raised(Struct, omit_defaults=True):
    """An exception, as far as JSON can hold it."""

    classes: list[tuple[str, str]]
    """The module and name of its class, then of each base class."""
    message: str
    arguments: list[Any] = []
    attributes: dict[str, Any] = {}
    numbers: dict[str, dict[str, Any]] = {}
    """Of each attribute that is an object, only the numbers: a response's status, and never its headers."""
    members: list[Raised] = []
    """The exceptions in an exception group."""


class Event(Struct, array_like=True, omit_defaults=True, gc=False):
    """The agent started an effect, was given the results of a group of effects, or stopped waiting for one."""

    what: Literal["start", "deliver", "cancel"]
    entries: tuple[str, ...]
    timer: int | None = None
    """If an asyncio timeout caused the cancel: which of those around the wait, counted from the innermost."""


class OrderPart(Struct, array_like=True, gc=False):
    number: int
    events: tuple[Event, ...]


class Entry(Struct, omit_defaults=True, gc=False):
    """One effect: what was asked for, and what came of it."""

    id: str
    target: str
    """What it is for people, such as "step charge" or "the call to look_up"."""
    branch: str
    """The path of the asyncio task that asked."""
    kind: str = ""
    """The name of its `EffectKind`. Entries of format 1 have none."""
    inputs: dict[str, str] = {}
    """A digest of each part of its input, by the part's name."""
    key: str | None = None
    edition: int = 0
    if_unmatched: Literal["review", "review_unless_last", "redo"] = "review"
    """Copied from its kind, since it matters just when the code that made the entry no longer asks for it."""

    # What came of it.
    value: str | None = None
    error: Raised | None = None
    child: str | None = None
    seen_at: float = 0
    """If the agent has been told that its child failed: the time of that outcome. An operator can cause a later one."""
    until: float = 0
    changed: dict[str, str] = {}
    """The inputs that a step changed itself, with their new digests. Until it has ended: those that it might change."""
    state: dict[str, Any] = {}
    redo: Literal["", "now", "if_possible", "on_retry"] = ""
    """Set when an attempt ends before the agent has gone on from the result. See `run/failed_attempt.py`."""

    order_part: OrderPart | None = None

    # Only in format 1.
    digest: str = ""
    failures: int = 0
    problem: str = ""
    feedback: str = ""

    @property
    def has_ended(self) -> bool:
        return self.value is not None or self.error is not None


class OrderRecord(Struct, omit_defaults=True):
    events: list[Event] = []
    last_part: int = 0
    """The number of the last part that these events replace."""
    edition: int = 0
    """An operator has acted since, if the call's edition is higher."""
    advice: list[Event] = []
    """What was left of an earlier order when a replay left it, after an operator's action."""
    retrying: list[str] = []
    """The branches whose failed effect is tried again in the middle of the events."""
    failed_after: dict[str, str] = {}
    """For each branch with a failure to try again, the last entry that had started when it got the exception."""


read_entry = json.Decoder(Entry).decode
read_order_part = json.Decoder(OrderPart).decode
read_order = json.Decoder(OrderRecord).decode


def read_entries(journal: dict[str, bytes]) -> list[Entry]:
    """The entries in a journal's record, oldest first."""
    return [read_entry(journal[field]) for field in sorted(journal) if not field.startswith((ORDER, EMITTED))]
