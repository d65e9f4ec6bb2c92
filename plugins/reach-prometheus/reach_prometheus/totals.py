"""The counts of all of a machine's processes, added up at each scrape."""

from collections.abc import Iterator
from pathlib import Path

from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from reach_prometheus.metrics import TOKENS


class Totals(Collector):
    def __init__(self, folder: Path) -> None:
        self._files = MultiProcessCollector(None, str(folder))  # type: ignore[no-untyped-call]

    def collect(self) -> Iterator[Metric]:
        for family in self._files.collect():  # type: ignore[no-untyped-call]
            if family.name == TOKENS.name:
                yield from _with_cached_tokens_apart(family)
            else:
                yield family


def _with_cached_tokens_apart(tokens: Metric) -> Iterator[Metric]:
    """The files count cached tokens as a third `type`. They are part of the input, so a sum would count them twice."""
    labels = ("agent", "model")
    cached = CounterMetricFamily(
        "reach_model_cached_tokens", "Input tokens that were read from a cache.", labels=labels
    )
    for sample in tokens.samples:
        if sample.labels["type"] == "cached":
            cached.add_metric([sample.labels[name] for name in labels], sample.value)
    tokens.samples = [sample for sample in tokens.samples if sample.labels["type"] != "cached"]
    yield tokens
    yield cached
