"""A task's calls as a tree of bars on one axis.

The store has each call's moves, and its totals of own and model time. A bar is exact about the moves and about waiting
for children; inside what is left of an attempt, it shows the shares of the totals, not their order. A worker stores
the totals when it lets a call go, so an attempt that still runs, or was cut off, has only its length.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from heapq import nlargest
from itertools import pairwise
from typing import NamedTuple

from reach_console.axis import Axis
from reach_console.intervals import Interval, merge, without
from reach_core import Call, Move, Reach, State, Usage

ENDED = frozenset({State.COMPLETED, State.FAILED, State.CANCELLED})

BACKOFFS = frozenset({"error", "backoff", "worker_lost"})
"""The codes of a call that is suspended until its next attempt."""

_HOLD_UPS = BACKOFFS | {"model"}
_CUT_OFF = frozenset({"worker_lost", "interrupted"})
_CHOSEN_WAITS = frozenset({"children", "person", "plugin", "signal", "sleep"})
_NOTICEABLE = 0.05
_BUSY = frozenset({"queue", "run", "retry"})
_MOST_SPANS = 60


class Span(NamedTuple):
    kind: str
    start: float
    end: float


class Row(NamedTuple):
    call: Call
    depth: int


@dataclass
class Group:
    """All of one agent's calls in the task."""

    start: float
    end: float = 0
    usage: Usage = field(default_factory=Usage)
    states: Counter[State] = field(default_factory=Counter)


class Timeline:
    def __init__(self, calls: Sequence[Call], now: float) -> None:
        self.calls = calls
        self.now = now
        self.by_id = {call.message_id: call for call in calls}
        self.children: defaultdict[str | None, list[Call]] = defaultdict(list)
        for call in calls:
            self.children[call.parent_message_id].append(call)
        self.start, self.end = calls[0].created_at, max(map(self.end_of, calls))
        busy = [(start, end) for call in calls for kind, start, end in self._stages(call) if kind in _BUSY]
        self.axis = Axis(self.start, self.end, busy)

    @classmethod
    async def read(cls, reach: Reach, task_id: str) -> "Timeline":
        return cls((await reach.task(task_id).trace()).calls, await reach.overview.now())

    def callers(self, call: Call) -> Iterator[Call]:
        """Its parent, and so on up."""
        while parent := self.by_id.get(call.parent_message_id or ""):
            yield (call := parent)

    def end_of(self, call: Call) -> float:
        return call.history[-1].at if call.state in ENDED else max(self.now, call.history[-1].at)

    def rows(self) -> Iterator[Row]:
        """Each call above its children. A successor follows the call that handed over."""
        stack = self._below(None, 0)
        while stack:
            yield (row := stack.pop())
            if row.call.message_id in self.children:
                stack += self._below(row.call.message_id, row.depth + 1)

    def longest_first(self) -> list[Row]:
        calls = sorted(self.calls, key=lambda call: self.end_of(call) - call.created_at, reverse=True)
        return [Row(call, 0) for call in calls]

    def slowest(self) -> Call | None:
        """The call that took longest by itself, which leaves out the time of its children. One call is no contest."""

        def own_length(call: Call) -> float:
            return sum(b - a for a, b in without((call.created_at, self.end_of(call)), self._awaited(call)))

        return max(self.calls, key=own_length) if len(self.calls) > 1 else None

    def times(self, call: Call) -> dict[str, float]:
        """Where the call's time has gone so far, by the kinds of `spans`."""
        lengths: defaultdict[str, float] = defaultdict(float)
        for kind, start, end in self._stages(call):
            lengths[kind] += end - start
        if _has_totals(call):
            lengths["retry"] += _held_in_memory(call)
            lengths["run"], lengths["model"] = call.own_time, call.model_time
        else:
            lengths["live"] = lengths.pop("run", 0)
        total = self.end_of(call) - call.created_at
        lengths["wait"] = total - sum(length for kind, length in lengths.items() if kind != "wait")
        return {
            kind: length
            for kind, length in lengths.items()
            if length >= _NOTICEABLE or kind in ("queue", "run", "live")
        }

    def groups(self) -> dict[str, Group]:
        groups: dict[str, Group] = {}
        for call in self.calls:
            group = groups.get(call.agent) or groups.setdefault(call.agent, Group(call.created_at))
            group.end = max(group.end, self.end_of(call))
            group.usage += call.usage
            group.states[call.state] += 1
        return groups

    def spans(self, call: Call) -> list[Span]:
        """What to draw, in this order, over a bar that stands for waiting."""
        stages = [Span(*stage) for stage in self._stages(call) if stage[0] != "wait"]
        if not _has_totals(call):
            stages = [span._replace(kind="live") if span.kind == "run" else span for span in stages]
        shares = {"run": call.own_time, "model": call.model_time, "retry": _held_in_memory(call)}
        running = sum(span.end - span.start for span in stages if span.kind == "run")
        total = max(running, sum(shares.values()), 1e-9)
        spans: list[Span] = []
        for span in nlargest(_MOST_SPANS, stages, key=lambda span: span.end - span.start):
            if span.kind != "run":
                spans.append(span)
                continue
            start = span.start
            for kind, share in shares.items():
                spans.append(Span(kind, start, start := start + (span.end - span.start) * share / total))
        return sorted(spans, key=lambda span: span.start)

    def _below(self, parent: str | None, depth: int) -> list[Row]:
        calls = sorted(self.children[parent], key=lambda call: (call.origin, call.message_id), reverse=True)
        return [Row(call, depth) for call in calls]

    def _awaited(self, call: Call) -> list[Interval]:
        return merge((child.created_at, self.end_of(child)) for child in self.children.get(call.message_id, []))

    def _stages(self, call: Call) -> Iterator[tuple[str, float, float]]:
        awaited = self._awaited(call)
        for move, after in pairwise([*call.history[1:], Move(call.state, self.end_of(call))]):
            if move.state is State.PROCESSING and awaited:
                yield from (("run", *part) for part in without((move.at, after.at), awaited))
            elif move.state not in ENDED:
                yield _kind(move), move.at, after.at


def _has_totals(call: Call) -> bool:
    """Whether `own_time` and `model_time` cover every attempt."""
    return call.state is not State.PROCESSING and not any(
        move.state is State.PROCESSING and (after.state is State.CANCELLED or after.code in _CUT_OFF)
        for move, after in pairwise(call.history)
    )


def _held_in_memory(call: Call) -> float:
    """The time in its attempts that was neither work nor a wait that the agent chose.

    A worker sits out a model's backoff or rate limit in memory, which leaves no move and is in no total. Until
    the call has finished, a chosen wait that is still open is in no total either, and the two cannot be told apart.
    """
    if call.state not in (State.COMPLETED, State.FAILED) or not call.model_time:
        return 0
    in_attempts, chosen = 0.0, call.wait_time
    for move, after in pairwise(call.history):
        if move.state is State.PROCESSING:
            in_attempts += after.at - move.at
        elif _is_in_wait_time(move, after):
            chosen -= after.at - move.at
    held = in_attempts - call.own_time - call.model_time - max(0, chosen)
    return held if held >= _NOTICEABLE else 0


def _is_in_wait_time(move: Move, after: Move) -> bool:
    if move.state is State.SUSPENDED:
        return move.code in _CHOSEN_WAITS and after.state is State.PROCESSING
    return move.state in (State.CREATED, State.MANUAL_REVIEW, *ENDED)


def _kind(move: Move) -> str:
    if move.state is State.SUSPENDED:
        return "retry" if move.code in _HOLD_UPS else "wait"
    return "run" if move.state is State.PROCESSING else "review" if move.state is State.MANUAL_REVIEW else "queue"
