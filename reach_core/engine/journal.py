"""A call's memory of what it has already done, for when its function starts again.

An entry matches by target and input, or by key. Among equals, a branch takes those it made itself, in order; it takes
another branch's only once replay can go no further, since that branch may still come for it. The order in which
branches wake therefore never decides who gets which result.
"""

from __future__ import annotations

import asyncio
from collections import Counter, deque
from time import monotonic
from typing import TYPE_CHECKING

from reach_core.engine.activity import Wait
from reach_core.engine.outcomes import Ending
from reach_core.protocol import keys
from reach_core.protocol.records import Entry, read_entry
from reach_core.protocol.states import State

if TYPE_CHECKING:
    from reach_core.engine.run import Run

_GRACE = 1
"""How long replay must have stood still before unclaimed entries count as proof that it has diverged."""


class Journal:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._unclaimed: dict[tuple[str, str], dict[str, deque[Entry]]] = {}
        self._owed: Counter[str] = Counter()
        self.endings: dict[str, Ending] = {}
        """Of the children that had ended when the journal was read."""
        self.children = 0
        self.ended_children = 0
        self.claims = 0

    async def load(self) -> None:
        runtime, call = self._run.runtime, self._run.call
        [record] = await runtime.session.read([keys.journal(call.message_id)])
        entries = [read_entry(record[id]) for id in sorted(record)]
        children = {entry.child: call.task_id for entry in entries if entry.child}
        if children:
            self.endings, _ = await runtime.outcomes.load(children)
        self.children, self.ended_children = len(children), len(self.endings)
        for entry in entries:
            if not self._is_void(entry):
                self.offer(entry)

    def offer(self, entry: Entry, *, first: bool = False) -> None:
        """Make an entry available to `match`."""
        # Once an operator has changed what the call works on, a key no longer vouches for the input.
        keyed = entry.key is not None and entry.edition >= self._run.call.changed_in
        identity = entry.target, _identity(entry.key, "" if keyed else entry.digest)
        line = self._unclaimed.setdefault(identity, {}).setdefault(entry.branch, deque())
        (line.appendleft if first else line.append)(entry)
        self._owed[entry.target] += self._is_owed(entry)

    async def match(self, target: str, digest: str, key: str | None = None, *, variant: str = "") -> Entry:
        """Return the entry that an earlier run made for this, or else a new one that is not written yet."""
        run = self._run
        branch = run.activity.branch().path + variant
        if self._unclaimed:
            identities = [(target, _identity(key, digest))] + ([(target, _identity(key, ""))] if key else [])
            if entry := await self._find(target, identities, branch):
                return entry
        return Entry(run.runtime.session.new_id(), target, digest, branch, run.call.edition, key)

    async def _find(self, target: str, identities: list[tuple[str, str]], branch: str) -> Entry | None:
        stuck_since, claims = None, self.claims
        while True:
            identity = next((identity for identity in identities if identity in self._unclaimed), None)
            if identity and (branch in self._unclaimed[identity] or stuck_since):
                return self._claim(identity, branch)
            if not identity and not self._owed[target]:
                return None
            if stuck_since and monotonic() - stuck_since > _GRACE:
                await self._run.give_up("replay", _diverged(target, self._owed[target]))
            await self._run.activity.wait(asyncio.get_running_loop().create_future(), Wait("replay"))
            if not stuck_since or claims != self.claims:
                stuck_since, claims = monotonic(), self.claims

    def _claim(self, identity: tuple[str, str], branch: str) -> Entry:
        lines = self._unclaimed[identity]
        branch = branch if branch in lines else next(iter(lines))
        entry = lines[branch].popleft()
        if not lines[branch]:
            del lines[branch]
        if not lines:
            del self._unclaimed[identity]
        self._owed[entry.target] -= self._is_owed(entry)
        self.claims += 1
        return entry

    def _is_owed(self, entry: Entry) -> bool:
        """Whether it would be wrong to start new work on this target while the entry is unclaimed."""
        has_effect = entry.child or (entry.target.startswith("step ") and entry.value is not None)
        return bool(has_effect) and entry.edition == self._run.call.edition

    def _is_void(self, entry: Entry) -> bool:
        """Whether an operator's action means that this should be done again."""
        retried = entry.edition < self._run.call.retried_in
        if ending := self.endings.get(entry.child or ""):
            outcome = ending.outcome
            return outcome.code == "parent_ended" or (retried and outcome.state is not State.COMPLETED)
        return retried and entry.target.startswith("model ")


def _identity(key: str | None, digest: str) -> str:
    return digest if key is None else f"{digest} {key}"


def _diverged(target: str, count: int) -> str:
    return (
        f"after a restart, {target} got an input that matches none of the {count} recorded for it. Its input may hold "
        "a time or a random value (get those from ctx.step, or pass key=), or the code changed. A retry runs it anew."
    )
