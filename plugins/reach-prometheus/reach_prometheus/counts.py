"""One process's counts, in the files that prometheus-client's `MultiProcessCollector` adds up.

The library's own writer is switched on by an environment variable, for every metric in the process, and names its
files by pid. Here a process takes the lowest number that no living process holds, and counts on from what that number's
files say. So sums never fall after a restart or a kill, and there are only as many files as processes ever ran at once.
"""

from bisect import bisect_left
from functools import cache
from math import inf
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from prometheus_client.mmap_dict import MmapedDict, mmap_key
from prometheus_client.utils import floatToGoString

from reach_prometheus.metrics import Metric


class ProcessCounts:
    """For use by one thread at a time."""

    def __init__(self, folder: Path) -> None:
        number, self._lock = _lowest_free_number(folder)
        self._counters = MmapedDict(folder / f"counter_{number}.db")  # type: ignore[no-untyped-call]
        self._histograms = MmapedDict(folder / f"histogram_{number}.db")  # type: ignore[no-untyped-call]
        self._bucket_keys = cache(self._open_buckets)

    def add(self, metric: Metric, labels: tuple[str, ...], amount: float = 1) -> None:
        _add(self._counters, _key(metric, "_total", labels), amount)

    def observe(self, metric: Metric, labels: tuple[str, ...], value: float) -> None:
        bucket = bisect_left(metric.buckets, value)
        _add(self._histograms, self._bucket_keys(metric, labels)[bucket], 1)
        _add(self._histograms, _key(metric, "_sum", labels), value)

    def close(self) -> None:
        for file in (self._counters, self._histograms):
            file.close()  # type: ignore[no-untyped-call]
        self._lock.release()

    def _open_buckets(self, metric: Metric, labels: tuple[str, ...]) -> list[str]:
        keys = [_key(metric, "_bucket", labels, bound) for bound in (*metric.buckets, inf)]
        # A scrape may come in the middle of this, and a histogram without its +Inf bucket is invalid: that goes first.
        for key in reversed(keys):
            _add(self._histograms, key, 0)
        return keys


def try_lock(path: Path) -> BaseFileLock | None:
    """Take a lock if it is free. The system releases it when its process dies."""
    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock


def _lowest_free_number(folder: Path) -> tuple[int, BaseFileLock]:
    number = 0
    while not (lock := try_lock(folder / f"{number}.lock")):
        number += 1
    return number, lock


@cache
def _key(metric: Metric, suffix: str, values: tuple[str, ...], bound: float | None = None) -> str:
    labels = dict(zip(metric.labels, values, strict=True))
    if bound is not None:
        labels["le"] = floatToGoString(bound)  # type: ignore[no-untyped-call]
    return mmap_key(metric.name, metric.name + suffix, [*labels], [*labels.values()], metric.help)


def _add(file: MmapedDict, key: str, amount: float) -> None:
    value, timestamp = file.read_value(key)  # type: ignore[no-untyped-call]
    file.write_value(key, value + amount, timestamp)  # type: ignore[no-untyped-call]
