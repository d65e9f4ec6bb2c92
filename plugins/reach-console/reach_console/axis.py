"""The axis of a timeline."""

from bisect import bisect_right
from collections.abc import Iterable

from reach_console.intervals import Interval, merge, without

_SHORTEST_BREAK = 5
_BREAK_SHARE = 0.15
"""How long a shortened time is drawn, as a share of the time in which agents worked."""


class Axis:
    """Places times between 0 and 100. A long time in which no agent worked, such as a night in review, is shortened."""

    def __init__(self, start: float, end: float, busy: Iterable[Interval]) -> None:
        idle = list(without((start, end), merge(busy)))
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


def _interpolate(x: float, xs: list[float], ys: list[float]) -> float:
    right = min(max(bisect_right(xs, x), 1), len(xs) - 1)
    width = xs[right] - xs[right - 1]
    share = min(max((x - xs[right - 1]) / width, 0), 1) if width > 0 else 1
    return ys[right - 1] + share * (ys[right] - ys[right - 1])
