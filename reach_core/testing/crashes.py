"""A SQLite store in which a call's worker can seem to die at a chosen point."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from msgspec import structs

from reach_core.protocol import keys
from reach_core.protocol.records import read_call, read_entry
from reach_core.protocol.states import State
from reach_core.sqlite.store import SQLiteStore
from reach_core.storage import LEASE, Batch, Change, Equals, Put, Reply


class CrashingStore(SQLiteStore):
    """From a crash on, every write of that claim is refused, and the claim counts as abandoned."""

    def __init__(self, path: Path, clock: Callable[[], float]) -> None:
        super().__init__(path, clock=clock)
        self.planned: dict[str, int | None] = {}
        """For each agent, how many more entries it records before it crashes; `None` to crash as it finishes."""
        self.crashed = asyncio.Event()
        self.next_due: float | None = None
        self._agents: dict[str, str] = {}
        self._dead: dict[str, bytes] = {}

    async def exchange(self, batch: Batch) -> Reply:
        changes, refused = list(batch.changes), {}
        for position, change in enumerate(changes):
            fence = change.guards[0] if change.guards else None
            if not isinstance(fence, Equals) or fence.field != LEASE or not fence.value:
                continue
            if self._dead.get(fence.key) == fence.value and not _is_takeover(change, fence.key):
                changes[position], refused[position] = Change([], [], []), 0
            elif (agent := self._agents.get(fence.key, "")) in self.planned and self._strikes(agent, change, fence.key):
                self._dead[fence.key], refused[position] = fence.value, 0
                if self.planned.pop(agent) is None:
                    changes[position] = Change([], [], [])
        reply = await super().exchange(structs.replace(batch, changes=changes))
        self._agents |= {claim.key: claim.queue.partition(":")[0] for claim in reply.claims}
        self.next_due = reply.next_due
        if refused:
            self.crashed.set()
        return structs.replace(reply, refused=reply.refused | refused)

    async def abandoned(self, limit: int) -> dict[str, bytes]:
        return {key: token for key, token in self._dead.items() if self.peek(key, LEASE) == token}

    def _strikes(self, agent: str, change: Change, key: str) -> bool:
        puts = [operation for operation in change.operations if isinstance(operation, Put)]
        if (left := self.planned[agent]) is None:
            calls = [read_call(put.fields[keys.CALL]) for put in puts if put.key == key and keys.CALL in put.fields]
            return any(call.state is State.COMPLETED for call in calls)
        journal = keys.journal(key.removeprefix(keys.call("")))
        entries = [read_entry(raw) for put in puts if put.key == journal for raw in put.fields.values()]
        self.planned[agent] = left = left - sum(bool(e.child or e.value or e.target == "sleep") for e in entries)
        return left <= 0


def _is_takeover(change: Change, key: str) -> bool:
    """A run's commit never expects its own call, as anyone else's does."""
    return any(guard.key == key and guard.field == keys.CALL for guard in change.guards)
