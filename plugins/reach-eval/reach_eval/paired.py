"""The mean of paired differences, with a 95% interval."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist, fmean, stdev
from typing import Literal

FEWEST = 6
"""With fewer pairs, even all of them going one way happens by chance more than once in twenty times."""
_Z = NormalDist().inv_cdf(0.975)

Trend = Literal["rose", "fell", "unchanged", "may be noise", "too few cases"]


@dataclass(frozen=True, kw_only=True)
class Paired:
    """Means over the cases that have both sides. `low` and `high` bound the change, unless there are too few."""

    before: float
    after: float
    change: float
    low: float | None
    high: float | None
    pairs: int
    trend: Trend

    def is_within(self, margin: float) -> bool:
        return self.low is not None and self.high is not None and -margin <= self.low and self.high <= margin


def compare(pairs: Sequence[tuple[float, float]], *, scale: float = 0) -> Paired | None:
    """Student's interval, after adding one pair that rose and one that fell, each by the largest difference seen.

    Most differences are often zero, and then the plain interval is far too narrow. For yes-or-no outcomes the two added
    pairs are those of Bonett and Price's interval. If no pair differs at all, they differ by `scale`.
    """
    if not pairs:
        return None
    differences = [after - before for before, after in pairs]
    largest, low, high = max(map(abs, differences)), None, None
    trend: Trend = "too few cases" if largest else "unchanged"
    if len(pairs) >= FEWEST:
        padded = [*differences, largest or scale, -(largest or scale)]
        margin = _student(len(padded) - 1) * stdev(padded) / sqrt(len(padded))
        low, high = fmean(padded) - margin, fmean(padded) + margin
        low, high = max(low, min(padded)), min(high, max(padded))
        if largest:
            trend = "rose" if low > 0 else "fell" if high < 0 else "may be noise"
    before, after = (fmean(side) for side in zip(*pairs, strict=True))
    return Paired(
        before=before, after=after, change=fmean(differences), low=low, high=high, pairs=len(pairs), trend=trend
    )


def _student(freedom: int) -> float:
    """The 97.5th percentile, by the Cornish-Fisher expansion."""
    return _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)
