"""Is the work getting done?"""

import asyncio
from collections.abc import Sequence
from itertools import pairwise

from reach_core import Backlog, Reach
from reach_core.cli import duration
from reach_insights.doctor.finding import Finding

_INTERVALS = 5
_MOST_REVIEWS = 1000


async def check_workers(reach: Reach) -> list[Finding]:
    workers, findings = await reach.overview.workers(), []
    for backlog in await reach.overview.backlogs():
        agent, lane, calls = backlog.agent, backlog.lane, backlog.ready + backlog.pending
        if not any(agent in worker.agents and lane in worker.lanes for worker in workers):
            waited = f", the oldest for {duration(backlog.oldest_wait)}" if backlog.ready else ""
            message = f"no live worker serves {agent} in the {lane} lane; calls waiting: {calls:,}{waited}"
            remedy = f"Start one where its code is: reach worker --agent {agent} --lane {lane}"
            findings.append(Finding("workers", "problem", message, remedy))
    return findings or [Finding("workers", "ok", f"{len(workers)} live, and no work lacks one")]


async def check_people(reach: Reach) -> list[Finding]:
    findings = []
    if count := len(await reach.review.list(limit=_MOST_REVIEWS)):
        how_many = f"{count:,} or more" if count == _MOST_REVIEWS else f"{count:,}"
        message = f"calls that wait for a person: {how_many}"
        findings.append(Finding("review", "warning", message, "See `reach review list`."))
    if count := await reach.overview.undelivered_notices():
        remedy = "Workers deliver them. If one is running, its log says which [escalation.X] fails."
        findings.append(Finding("notices", "warning", f"not yet delivered: {count:,}", remedy))
    return findings


async def check_trend(reach: Reach, seconds: float) -> list[Finding]:
    samples = [await reach.overview.backlogs()]
    if not samples[0]:
        return [Finding("queues", "ok", "empty")]
    if not seconds:
        return [Finding("queues", "skipped", "they hold work, and were not watched")]
    for _ in range(_INTERVALS):
        await asyncio.sleep(seconds / _INTERVALS)
        samples.append(await reach.overview.backlogs())
    by_queue = [{(backlog.agent, backlog.lane): backlog for backlog in sample} for sample in samples]
    findings = []
    for agent, lane in by_queue[-1]:
        more_workers = f"Add workers for the {lane} lane, or raise the `concurrency` of {agent} or its model's quota."
        look = f"Calls start faster than they end: see what they wait for with `reach tasks --agent {agent}`."
        queues = [sample.get((agent, lane), Backlog(agent=agent, lane=lane)) for sample in by_queue]
        for figure, counts, remedy in (
            ("backlog", [queue.ready for queue in queues], more_workers),
            ("pending count", [queue.pending for queue in queues], look),
        ):
            if keeps_rising(counts):
                what = f"the {figure} of {agent} in the {lane} lane"
                message = f"{what} keeps rising: from {counts[0]:,} to {counts[-1]:,} in {seconds:g} s"
                findings.append(Finding("queues", "problem", message, remedy))
    return findings or [Finding("queues", "ok", f"no backlog or pending count kept rising for {seconds:g} s")]


def keeps_rising(counts: Sequence[int]) -> bool:
    """It never fell, and rose more often than not. One burst is no trend."""
    steps = [after - before for before, after in pairwise(counts)]
    return min(steps) >= 0 and sum(step > 0 for step in steps) > len(steps) / 2
