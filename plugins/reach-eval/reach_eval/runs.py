"""What is kept in memory while one case runs."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from reach_core.extend import Effect, Entry
from reach_eval.matching import Entries
from reach_eval.recording import Chain, Outcome, RecordedCall, Recording


@dataclass(frozen=True)
class Stop:
    """Why a case has no outcome. `allow` is the name with which `--allow` would let it go on."""

    reason: str
    allow: str | None = None


class Counterpart(NamedTuple):
    """The recorded call that a new one takes the place of, with its successors. It is empty if there is none."""

    chain: Chain
    has_same_input: bool = False


class CaseRun:
    """One case, as it runs."""

    def __init__(self, input: str, recording: Recording | None) -> None:
        self.input = input
        self.recording = recording
        self.call_runs: dict[str, CallRun] = {}
        """By the message ids of the new calls."""
        self.answered: list[RecordedCall] = []
        """The recorded calls that were taken as they are."""
        self.has_new_results = False
        """Whether a model has been asked, or anything has run that the recording does not hold."""
        self.ending: Stop | Outcome | None = None
        """Set if the case is cut short. From then on nothing more starts in it."""
        self.has_ending = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._awaiting_id: list[tuple[Effect[Any], Counterpart]] = []
        self._children: dict[str, Counterpart] = {}

    def end(self, ending: Stop | Outcome) -> None:
        """Safe in any thread. The first ending counts."""
        if self.ending is None:
            self.ending = ending
            self._loop.call_soon_threadsafe(self.has_ending.set)

    async def halt(self, ending: Stop | Outcome) -> NoReturn:
        """End the case, and wait for its task to be cancelled. An exception could be caught by the agent."""
        self.end(ending)
        await self._loop.create_future()
        raise AssertionError("nobody resolves that future")

    def expect_child(self, effect: Effect[Any], counterpart: Counterpart) -> None:
        """The effect is about to make a child or a question, whose id is not known yet."""
        self._awaiting_id.append((effect, counterpart))

    def counterpart_of_child(self, message_id: str) -> Counterpart:
        self._children |= {effect.child: counterpart for effect, counterpart in self._awaiting_id if effect.child}
        self._awaiting_id = [(effect, counterpart) for effect, counterpart in self._awaiting_id if not effect.child]
        return self._children.get(message_id, Counterpart([]))


@dataclass
class CallRun:
    """One new call of a case, through all its attempts."""

    case_run: CaseRun
    counterpart: Counterpart
    runs: bool = False
    """Whether its function runs. If not, it ends as its counterpart did."""
    _entries: Entries | None = None
    _matches: dict[str, Entry | None] = field(default_factory=dict)

    @property
    def recorded(self) -> RecordedCall | None:
        return self.counterpart.chain[0] if self.counterpart.chain else None

    @property
    def entries(self) -> Entries:
        if self._entries is None:
            self._entries = Entries(self.recorded.entries if self.recorded else [])
        return self._entries

    def match(self, effect: Effect[Any]) -> Entry | None:
        """The recorded entry for the effect, which is the same on each attempt.

        A step with a `key=` matches whatever its input, as in a replay, but only until the case has a new result. From
        then on, another input may come from the change that is being tried.
        """
        if effect.id not in self._matches:
            trusts_key = effect.asked.kind == "step" and not self.case_run.has_new_results
            self._matches[effect.id] = self.entries.take(effect.asked, trusts_key=trusts_key)
        return self._matches[effect.id]

    def child_of(self, entry: Entry | None) -> Chain:
        return self.recorded.children.get(entry.child or "", []) if self.recorded and entry else []
