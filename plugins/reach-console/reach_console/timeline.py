"""A task's calls as a tree of bars on one axis.

The store has each call's moves, and its totals of own and model time. A bar is exact about the moves and about waiting
for children; inside what is left of an attempt, it shows the shares of the totals, not their order.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from heapq import nlargest
from itertools import pairwise
from typing import NamedTuple

from reach_core import Call, Move, State

ENDED = frozenset({State.COMPLETED, State.FAILED, State.CANCELLED})

Interval = tuple[float, float]

BACKOFFS = frozenset({"error", "backoff", "worker_lost"})
"""The codes of a call that is suspended until its next attempt."""

_BUSY = frozenset({"queue", "run", "retry"})
_SHORTEST_BREAK = 5
_BREAK_SHARE = 0.15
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
    tokens: int = 0
    states: Counter[State] = field(default_factory=Counter)


class Axis:
    """Places times between 0 and 100. A long time in which no agent worked, such as a night in review, is shortened."""

    def __init__(self, start: float, end: float, busy: Iterable[Interval]) -> None:
        idle = list(_without((start, end), _merge(busy)))
        allowed = max(end - start - sum(b - a for a, b in idle), 0.001) * _BREAK_SHARE
        self.breaks = [(a, b) for a, b in idle if b - a > max(_SHORTEST_BREAK, 2 * allowed)]
        self._times, lengths = [start], [0.0]
        for a, b in self.breaks:
            lengths += [before := lengths[-1] + a - self._times[-1], before + allowed]
            self._times += [a, b]
        lengths.append(lengths[-1] + end - self._times[-1] + 1e-9)
        self._times.append(end)
        self._places = [100 * length / lengths[-1] for length in lengths]

    def place(self, time: float) -> float:
        return _interpolate(time, self._times, self._places)

    def elapsed_at(self, place: float) -> float:
        return _interpolate(place, self._places, self._times) - self._times[0]


class Timeline:
    def __init__(self, calls: Sequence[Call], now: float) -> None:
        self.calls = calls
        self._now = now
        self.children: defaultdict[str | None, list[Call]] = defaultdict(list)
        for call in calls:
            self.children[call.parent_message_id].append(call)
        self.start, self.end = calls[0].created_at, max(map(self.end_of, calls))
        busy = [(start, end) for call in calls for kind, start, end in self._stages(call) if kind in _BUSY]
        self.axis = Axis(self.start, self.end, busy)

    def end_of(self, call: Call) -> float:
        return call.history[-1].at if call.state in ENDED else max(self._now, call.history[-1].at)

    def rows(self) -> Iterator[Row]:
        """Each call above its children. A successor follows the call that handed over."""
        stack = self._below(None, 0)
        while stack:
            yield (row := stack.pop())
            if row.call.message_id in self.children:
                stack += self._below(row.call.message_id, row.depth + 1)

    def groups(self) -> dict[str, Group]:
        groups: dict[str, Group] = {}
        for call in self.calls:
            group = groups.get(call.agent) or groups.setdefault(call.agent, Group(call.created_at))
            group.end = max(group.end, self.end_of(call))
            group.tokens += call.usage.tokens
            group.states[call.state] += 1
        return groups

    def spans(self, call: Call) -> list[Span]:
        """What to draw, in this order, over a bar that stands for waiting."""
        stages = [Span(*stage) for stage in self._stages(call) if stage[0] != "wait"]
        # An attempt's times are stored when its worker lets the call go.
        has_times = call.own_time or call.model_time
        stages = [
            span._replace(kind="live") if span.kind == "run" and (span.end == self._now or not has_times) else span
            for span in stages
        ]
        running = sum(span.end - span.start for span in stages if span.kind == "run")
        total = max(running, call.own_time + call.model_time)
        spans: list[Span] = []
        for span in nlargest(_MOST_SPANS, stages, key=lambda span: span.end - span.start):
            if span.kind == "run":
                own, model = ((span.end - span.start) * part / total for part in (call.own_time, call.model_time))
                spans += (
                    Span("run", span.start, span.start + own),
                    Span("model", span.start + own, span.start + own + model),
                )
            else:
                spans.append(span)
        return sorted(spans, key=lambda span: span.start)

    def _below(self, parent: str | None, depth: int) -> list[Row]:
        calls = sorted(self.children[parent], key=lambda call: (call.origin, call.message_id), reverse=True)
        return [Row(call, depth) for call in calls]

    def _stages(self, call: Call) -> Iterator[tuple[str, float, float]]:
        children = self.children.get(call.message_id)
        awaited = _merge((child.created_at, self.end_of(child)) for child in children) if children else None
        for move, after in pairwise([*call.history[1:], Move(call.state, self.end_of(call))]):
            if move.state is State.PROCESSING and awaited:
                yield from (("run", *part) for part in _without((move.at, after.at), awaited))
            elif move.state not in ENDED:
                yield _kind(move), move.at, after.at


def _kind(move: Move) -> str:
    if move.state is State.SUSPENDED:
        return "retry" if move.code in BACKOFFS else "wait"
    return "run" if move.state is State.PROCESSING else "review" if move.state is State.MANUAL_REVIEW else "queue"


def _merge(intervals: Iterable[Interval]) -> list[Interval]:
    merged: list[Interval] = []
    for start, end in sorted(intervals):
        if not merged or start > merged[-1][1]:
            merged.append((start, end))
        elif end > merged[-1][1]:
            merged[-1] = merged[-1][0], end
    return merged


def _without(whole: Interval, merged: list[Interval]) -> Iterator[Interval]:
    start, end = whole
    for hole_start, hole_end in merged[max(0, bisect_right(merged, (start, end)) - 2) :]:
        if hole_start >= end:
            break
        if hole_start > start:
            yield start, hole_start
        start = max(start, hole_end)
    if start < end:
        yield start, end


def _interpolate(x: float, xs: list[float], ys: list[float]) -> float:
    right = min(max(bisect_right(xs, x), 1), len(xs) - 1)
    width = xs[right] - xs[right - 1]
    share = min(max((x - xs[right - 1]) / width, 0), 1) if width > 0 else 1
    return ys[right - 1] + share * (ys[right] - ys[right - 1])
