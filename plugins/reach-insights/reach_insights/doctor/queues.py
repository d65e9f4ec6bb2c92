"""Is the work getting done?"""

import asyncio
from collections.abc import Sequence
from itertools import pairwise

from reach_core import Backlog, Call, Code, Reach
from reach_core.cli import duration
from reach_insights.doctor.finding import Finding

_INTERVALS = 5
_MOST_REVIEWS = 1000
_MOST_TASKS = 1000


async def check_workers(reach: Reach) -> list[Finding]:
    workers, served = await reach.overview.workers(), await reach.overview.served()
    served_for_some = {queue for worker in workers for queue in worker.for_own_tasks}
    findings = []
    for backlog in await reach.overview.backlogs():
        agent, lane, calls = backlog.agent, backlog.lane, backlog.ready + backlog.pending
        remedy = f"Start one where its code is: reach worker --agent {agent} --lane {lane}"
        if (agent, lane) in served:
            continue
        if (agent, lane) not in served_for_some:
            waited = f", the oldest for {duration(backlog.oldest_wait)}" if backlog.ready else ""
            message = f"no live worker serves {agent} in the {lane} lane; calls waiting: {calls:,}{waited}"
            findings.append(Finding("workers", "problem", message, remedy))
        elif backlog.ready and (finding := await _check_other_tasks(reach, backlog, remedy)):
            findings.append(finding)
    return findings or [Finding("workers", "ok", f"{len(workers)} live, and no work lacks one")]


async def _check_other_tasks(reach: Reach, backlog: Backlog, remedy: str) -> Finding | None:
    """A `reach run` serves its own tasks only. A queue does not say whose its calls are, so this reads the tasks."""
    queue = backlog.agent, backlog.lane
    situation = f"{backlog.agent} in the {backlog.lane} lane is served only for particular tasks, as by `reach run`"
    for state in ("dispatched", "processing", "suspended", "manual_review"):
        tasks = await reach.tasks(state=state, limit=_MOST_TASKS)
        for task in tasks:
            if queue not in await reach.overview.served(task.task_id):
                calls = (await reach.task(task.task_id).trace()).calls
                if any((call.agent, call.lane) == queue and _can_start(call) for call in calls):
                    return Finding("workers", "problem", f"{situation}, and {task.task_id} is not among them", remedy)
        if len(tasks) == _MOST_TASKS:
            return Finding("workers", "warning", f"{situation}; there are too many tasks to check each", remedy)
    return None


def _can_start(call: Call) -> bool:
    """Whether it may be in a queue: it is new, or suspended for something other than a child, a person or a time."""
    waits = call.history[-1].code in (Code.CHILDREN, Code.PERSON, Code.SLEEP)
    return call.state == "dispatched" or (call.state == "suspended" and not waits)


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
