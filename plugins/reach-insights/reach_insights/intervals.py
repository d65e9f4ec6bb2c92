"""95% confidence intervals, from what the counters keep."""

from __future__ import annotations

from dataclasses import dataclass
from math import ceil, floor, hypot, sqrt

from reach_insights.histogram import Histogram

FEWEST = 10
"""With fewer observations, these approximations do not hold and no difference is called real."""
_Z = 1.959964
_HALF_A_BUCKET = 2 ** (1 / 16)


@dataclass(frozen=True)
class Estimate:
    """A bound is `None` where the sample is too small to give one."""

    value: float
    low: float | None
    high: float | None
    n: int


def proportion(hits: int, n: int) -> Estimate | None:
    """Wilson's score interval."""
    if not n:
        return None
    middle = (hits + _Z**2 / 2) / (n + _Z**2)
    margin = _Z * sqrt(hits * (n - hits) / n + _Z**2 / 4) / (n + _Z**2)
    return Estimate(hits / n, max(0, middle - margin), min(1, middle + margin), n)


def quantile(histogram: Histogram, share: float) -> Estimate | None:
    """Between two order statistics, which assumes no distribution, and out to the edges of their buckets."""
    if not (n := histogram.count):
        return None
    margin = _Z * sqrt(n * share * (1 - share))
    lowest, highest = floor(n * share - margin), ceil(n * share + margin) + 1
    low = histogram.at_rank(lowest) / _HALF_A_BUCKET if lowest >= 1 else None
    high = histogram.at_rank(highest) * _HALF_A_BUCKET if highest <= n else None
    return Estimate(histogram.quantile(share), low, high, n)


def mean(total: float, squares: float, n: int) -> Estimate | None:
    """Student's interval, from a sum and a sum of squares."""
    if n < FEWEST:
        return Estimate(total / n, None, None, n) if n else None
    freedom = n - 1
    t = _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)  # Cornish-Fisher
    margin = t * sqrt(max(0, squares - total**2 / n) / freedom / n)
    return Estimate(total / n, max(0, total / n - margin), total / n + margin, n)


def difference(before: Estimate, after: Estimate) -> Estimate:
    """`after` less `before`. The margins add in quadrature, which for proportions is Newcombe's interval."""
    change, n = after.value - before.value, min(before.n, after.n)
    low = high = None
    if n >= FEWEST and after.low is not None and before.high is not None:
        low = change - hypot(after.value - after.low, before.high - before.value)
    if n >= FEWEST and after.high is not None and before.low is not None:
        high = change + hypot(after.high - after.value, before.value - before.low)
    return Estimate(change, low, high, n)
