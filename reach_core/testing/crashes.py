"""A SQLite store in which a call's worker can seem to die at a chosen point."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from msgspec import structs

from reach_core.builtin.sqlite.store import SQLiteStore
from reach_core.calls.outgoing import LEASE_LOST
from reach_core.protocol import keys
from reach_core.protocol.journal import Entry, read_entries
from reach_core.protocol.records import read_call
from reach_core.protocol.states import State
from reach_core.storage import LEASE, Batch, Change, Equals, Put, Reply


class CrashingStore(SQLiteStore):
    """From a crash on, every write of that claim is refused, and the claim counts as abandoned."""

    def __init__(self, path: Path, clock: Callable[[], float]) -> None:
        super().__init__(path, clock=clock)
        self.planned: dict[str, int | None] = {}
        """For each agent, how many more effects it records before it crashes; `None` to crash as it finishes."""
        self.on_recorded: Callable[[str], None] | None = None
        """Told the key of each call that has just recorded an effect."""
        self.crashed = asyncio.Event()
        self.next_due: float | None = None
        self._agents: dict[str, str] = {}
        self._dead: dict[str, bytes] = {}
        self._recorded: set[str] = set()

    async def exchange(self, batch: Batch) -> Reply:
        changes, refused = list(batch.changes), {}
        for position, change in enumerate(changes):
            fence = change.guards[0] if change.guards else None
            if not isinstance(fence, Equals) or fence.field != LEASE or not fence.value:
                continue
            if self._dead.get(fence.key) == fence.value and not _is_takeover(change, fence.key):
                changes[position], refused[position] = Change([], [], []), LEASE_LOST
                continue
            recorded, agent = self._count_recorded(change, fence.key), self._agents.get(fence.key, "")
            if recorded and self.on_recorded:
                self.on_recorded(fence.key)
            if agent in self.planned and self._is_due(agent, recorded, _completes(change, fence.key)):
                self._dead[fence.key], refused[position] = fence.value, LEASE_LOST
                if self.planned.pop(agent) is None:
                    changes[position] = Change([], [], [])
        reply = await super().exchange(structs.replace(batch, changes=changes))
        self._agents |= {claim.key: claim.queue.partition(":")[0] for claim in reply.claims}
        self.next_due = reply.next_due
        if refused:
            self.crashed.set()
        return structs.replace(reply, refused=reply.refused | refused)

    def kill(self, key: str, token: bytes) -> None:
        """Crash a claim now. Its commits that are still on their way are lost."""
        self._dead[key] = token
        self.crashed.set()

    def dead_claims(self) -> dict[str, bytes]:
        return {key: token for key, token in self._dead.items() if self.peek(key, LEASE) == token}

    def _count_recorded(self, change: Change, key: str) -> int:
        """How many effects the change records for the first time."""
        journal = keys.journal(key.removeprefix(keys.call("")))
        puts = [each for each in change.operations if isinstance(each, Put) and each.key == journal]
        new = {entry.id for put in puts for entry in read_entries(put.fields) if _is_recorded(entry)} - self._recorded
        self._recorded |= new
        return len(new)

    def _is_due(self, agent: str, recorded: int, completes: bool) -> bool:
        if (left := self.planned[agent]) is None:
            return completes
        self.planned[agent] = left - recorded
        return left <= recorded


def _is_recorded(entry: Entry) -> bool:
    return bool(entry.child or entry.value or entry.error or entry.target == "sleep")


def _completes(change: Change, key: str) -> bool:
    puts = [each for each in change.operations if isinstance(each, Put) and each.key == key]
    return any(read_call(put.fields[keys.CALL]).state is State.COMPLETED for put in puts if keys.CALL in put.fields)


def _is_takeover(change: Change, key: str) -> bool:
    """Whether the change frees a dead claim. That has a guard on the stored call, which its holder's commits lack."""
    return any(guard.key == key and guard.field == keys.CALL for guard in change.guards)
