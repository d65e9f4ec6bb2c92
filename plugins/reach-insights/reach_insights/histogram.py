"""Percentiles from the core's histograms, whose buckets are 9% wide."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from math import ceil

from reach_insights.counters import bucket_value

_UNITS = {"hop": 1e-6, "task": 1e-6, "model": 1e-6, "context": 1}


@dataclass(frozen=True, kw_only=True)
class Percentiles:
    """Each is within 4.5% of the true value."""

    count: int
    p50: float
    p95: float
    p99: float


class Histogram:
    """One of "hop", "task" and "model", in seconds, or "context", in tokens."""

    def __init__(self, amounts: Mapping[str, int], name: str) -> None:
        prefix = f"{name}:"
        buckets = sorted((int(key[len(prefix) :]), n) for key, n in amounts.items() if key.startswith(prefix))
        self._values = [bucket_value(number) * _UNITS[name] for number, _ in buckets]
        self._ranks = list(accumulate(n for _, n in buckets))
        self.count = self._ranks[-1] if buckets else 0

    def at_rank(self, rank: int) -> float:
        """The value of the `rank`th smallest observation, counted from 1."""
        return self._values[bisect_left(self._ranks, rank)]

    def quantile(self, share: float) -> float:
        # Rounded first, or a product such as 7.000000000000001 would give rank 8.
        return self.at_rank(ceil(round(share * self.count, 6)))

    def percentiles(self) -> Percentiles | None:
        if not self.count:
            return None
        return Percentiles(count=self.count, p50=self.quantile(0.5), p95=self.quantile(0.95), p99=self.quantile(0.99))
