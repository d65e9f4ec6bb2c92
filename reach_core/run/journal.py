"""A call's journal in the store: reading it when a run begins, and writing to it as effects start and end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from reach_core.calls.commit import Commit
from reach_core.calls.runtime import Runtime
from reach_core.calls.watcher import Finished
from reach_core.protocol import format_1, keys
from reach_core.protocol.ids import Ids, time_of
from reach_core.protocol.journal import EMITTED, Entry, read_entries
from reach_core.protocol.records import Call, encode
from reach_core.run.matching import Unmatched
from reach_core.run.order import Order
from reach_core.run.step_keys import StepKeys

_MILLISECOND = 0.001


class Journal:
    def __init__(self, runtime: Runtime, call: Call, ended_children: int) -> None:
        self.order = Order(call.edition)
        self.unmatched: Unmatched | None = None
        """`None` unless an earlier run has left entries."""
        self.step_keys = StepKeys(call)
        self.finished_children: dict[str, Finished] = {}
        """Those that had ended when the journal was read, and have not been delivered in this run."""
        self.unfinished_children: set[str] = set()
        self.emitted: Counter[str] = Counter()
        """By digest: the events of earlier runs that this one has not come to yet."""
        self.ended_children = ended_children
        """At most what the store has counted. Should it be less, an unloaded call is only woken too early."""
        self.new_id: Callable[[], str] = runtime.connection.new_id
        """Makes an entry's id. It sorts after all earlier ones, which is how a replay tells equal effects apart."""
        self._runtime = runtime
        self._call = call
        self._key = keys.journal(call.message_id)

    async def load(self) -> None:
        runtime, call = self._runtime, self._call
        [record] = await runtime.connection.read([self._key])
        if entries := read_entries(record):
            # This worker's clock may be behind the one that made the latest entry.
            ids, earliest = Ids(), time_of(entries[-1].id) + _MILLISECOND
            self.new_id = lambda: ids.new(max(runtime.connection.now(), earliest))
        self.emitted.update({f.removeprefix(EMITTED): int(n) for f, n in record.items() if f.startswith(EMITTED)})
        if children := {entry.child: call.task_id for entry in entries if entry.child}:
            self.finished_children, unfinished = await runtime.watcher.load(children)
            self.unfinished_children = set(unfinished)
        current = [entry for entry in entries if entry.edition >= call.restarted_in]
        for entry in current:
            if not entry.kind:
                format_1.read(entry)
            self.step_keys.note(entry)
        self.order.load(record, entries, {entry.id for entry in current})
        self.unmatched = Unmatched(call, current) if current else None

    def write(self, commit: Commit, entries: Sequence[Entry], *, is_last: bool = False) -> None:
        """Add these entries to the commit, with the order so far."""
        self.order.write(commit, self._key, entries[0] if entries else None, is_last=is_last)
        for entry in entries:
            self.rewrite(commit, entry)

    def rewrite(self, commit: Commit, entry: Entry) -> None:
        """Add an entry to the commit, and leave the stored order as it is."""
        commit.put(self._key, entry.id, encode(entry))
