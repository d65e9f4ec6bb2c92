"""Stretches of time, each a start and an end."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator

Interval = tuple[float, float]


def merge(intervals: Iterable[Interval]) -> list[Interval]:
    """In order, with those that overlap joined."""
    merged: list[Interval] = []
    for start, end in sorted(intervals):
        if not merged or start > merged[-1][1]:
            merged.append((start, end))
        elif end > merged[-1][1]:
            merged[-1] = merged[-1][0], end
    return merged


def without(whole: Interval, merged: list[Interval]) -> Iterator[Interval]:
    """The parts of `whole` outside the intervals that `merge` gave."""
    start, end = whole
    for hole_start, hole_end in merged[max(0, bisect_right(merged, (start, end)) - 2) :]:
        if hole_start >= end:
            break
        if hole_start > start:
            yield start, hole_start
        start = max(start, hole_end)
    if start < end:
        yield start, end
