"""What is queued right now, read from the store at each scrape."""

import asyncio
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from reach_core import LANES, Backlog, Config, Reach, ReachError, WorkerStatus

_READ_WITHIN = 3
_PER_QUEUE = {
    "ready": ("reach_backlog", "Calls that are ready and unclaimed."),
    "pending": ("reach_pending", "Calls that workers hold."),
    "oldest_wait": ("reach_oldest_wait_seconds", "How long the oldest ready call has waited."),
}


class StoreGauges(Collector):
    def __init__(self, config: Config) -> None:
        self._config = config

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            found = asyncio.run(asyncio.wait_for(self._read(), _READ_WITHIN))
        except (ReachError, TimeoutError):
            found = None
        yield GaugeMetricFamily("reach_store_up", "Whether the store answered this scrape.", value=1 if found else 0)
        if not found:
            return
        backlogs, workers = found
        # A queue that is served but empty reads 0. Without a sample it would look like a failed scrape.
        queues = {
            (agent, lane): Backlog(agent=agent, lane=lane)
            for worker in workers
            for agent in worker.agents
            for lane in worker.lanes
        }
        queues |= {(backlog.agent, backlog.lane): backlog for backlog in backlogs}
        for field, (name, help) in _PER_QUEUE.items():
            gauge = GaugeMetricFamily(name, help, labels=("agent", "lane"))
            for labels, backlog in queues.items():
                gauge.add_metric(labels, getattr(backlog, field))
            yield gauge
        gauge = GaugeMetricFamily("reach_workers", "Live workers that serve the lane.", labels=("lane",))
        for lane in LANES:
            gauge.add_metric((lane,), sum(lane in worker.lanes for worker in workers))
        yield gauge

    async def _read(self) -> tuple[list[Backlog], list[WorkerStatus]]:
        async with Reach(config=self._config) as reach:
            return await reach.overview.backlogs(), await reach.overview.workers()
