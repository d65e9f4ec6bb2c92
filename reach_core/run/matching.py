"""Finds the recorded entry that an effect stands for.

An entry matches by target and input, or by target and key. Among equal entries a branch takes its own, oldest first.
It can also *borrow* another branch's, which is how a reordered `gather` keeps its results; the replay allows that only
once it has come to a standstill, since the other branch may still ask.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from reach_core.protocol import format_1
from reach_core.protocol.journal import Entry
from reach_core.protocol.records import Call
from reach_core.run.kinds import QUESTION
from reach_core.run.ticket import Ticket


class _Identity(NamedTuple):
    target: str
    key: str | None
    inputs: frozenset[tuple[str, str]] | None = None
    """`None` where the key stands in for them."""
    is_edited: bool = False
    format_1_digest: str | None = None


class Unmatched:
    """The recorded entries that this run has not asked for yet."""

    def __init__(self, call: Call, entries: Iterable[Entry] = ()) -> None:
        self.entries = {entry.id: entry for entry in entries}
        self.owed_from_format_1 = Counter(e.target for e in self.entries.values() if format_1.is_owed(e, call))
        self._call = call
        self._has_format_1 = any(not entry.kind for entry in self.entries.values())
        self._changed = _changed_inputs(self.entries.values())
        self._known_states = _known_states(self.entries.values(), self._changed)
        self._lines: dict[_Identity, dict[str, deque[Entry]]] = {}  # equal entries by branch, oldest first
        for entry in self.entries.values():
            self._lines.setdefault(self._identity_of(entry), {}).setdefault(entry.branch, deque()).append(entry)

    def take(self, ticket: Ticket) -> Entry | None:
        """The oldest matching entry of the ticket's own branch."""
        for identity in self._identities_for(ticket):
            if ticket.asked.branch in self._lines.get(identity, ()):
                return self._pop(identity, ticket.asked.branch)
        return None

    def could_borrow(self, ticket: Ticket) -> bool:
        return any(identity in self._lines for identity in self._identities_for(ticket))

    def borrow(self, ticket: Ticket, may_lend: Callable[[str], bool]) -> Entry | None:
        for identity in self._identities_for(ticket):
            for branch in self._lines.get(identity, ()):
                if may_lend(branch):
                    return self._pop(identity, branch)
        return None

    def _pop(self, identity: _Identity, branch: str) -> Entry:
        lines = self._lines[identity]
        entry = lines[branch].popleft()
        if not lines[branch]:
            del lines[branch]
        if not lines:
            del self._lines[identity]
        del self.entries[entry.id]
        if format_1.is_owed(entry, self._call):
            self.owed_from_format_1[entry.target] -= 1
        return entry

    def _identity_of(self, entry: Entry) -> _Identity:
        # A key vouches for the input only until an operator changes what the call works on. A retry may bring a new
        # draft from a model, so after one a person's answer holds only for the very question that was put.
        is_edited = entry.edition < self._call.changed_in
        in_doubt = entry.kind == QUESTION.name and entry.edition < self._call.retried_in
        if entry.key is not None and not is_edited and not in_doubt:
            return _Identity(entry.target, entry.key)
        if not entry.kind:
            return _Identity(entry.target, entry.key, format_1_digest=entry.digest)
        return _Identity(entry.target, entry.key, self._inputs(entry, is_edited), is_edited)

    def _identities_for(self, ticket: Ticket) -> list[_Identity]:
        """Every identity that the ticket's entry could have."""
        asked = ticket.asked
        identities = [_Identity(asked.target, asked.key, self._inputs(asked, is_edited=False))]
        if self._call.changed_in:
            identities.append(_Identity(asked.target, asked.key, self._inputs(asked, is_edited=True), is_edited=True))
        if asked.key is not None:
            identities.append(_Identity(asked.target, asked.key))
        if self._has_format_1 and ticket.format_1_identity:
            key, digest = ticket.format_1_identity()
            identities += _Identity(asked.target, key, format_1_digest=digest), _Identity(asked.target, key)
        return identities

    def _inputs(self, entry: Entry, is_edited: bool) -> frozenset[tuple[str, str]]:
        """What counts of an entry's input: all but what steps of this name have changed themselves.

        After an edit, such a container may hold other input than before. So it is then left out only while it is in a
        state that the steps started from or left it in.
        """
        changed = self._changed.get(entry.target)
        if not changed:
            return frozenset(entry.inputs.items())
        return frozenset(
            (name, digest)
            for name, digest in entry.inputs.items()
            if name not in changed or (is_edited and digest not in self._known_states)
        )


def _changed_inputs(entries: Iterable[Entry]) -> dict[str, set[str]]:
    """By target. What an unfinished step *might* change is used only where no step of that name has finished."""
    known: defaultdict[str, set[str]] = defaultdict(set)
    possible: defaultdict[str, set[str]] = defaultdict(set)
    for entry in entries:
        (known if entry.has_ended else possible)[entry.target].update(entry.changed)
    return dict(possible | known)


def _known_states(entries: Iterable[Entry], changed: dict[str, set[str]]) -> set[str]:
    """The digests of changed containers: as the first step of each name found them, and as any step left them."""
    first_found: dict[tuple[str, str], str] = {}
    left: set[str] = set()
    for entry in entries:
        if entry.has_ended:
            left.update(entry.changed.values())
        for name in changed[entry.target].intersection(entry.inputs):
            first_found.setdefault((entry.target, name), entry.inputs[name])
    return left.union(first_found.values())
