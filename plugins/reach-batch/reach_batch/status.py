"""How far a batch has got, for programs and for people."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from reach_batch.batches import Batch
from reach_batch.rows import pages, read_inputs, read_standings, read_tasks
from reach_core import Reach, State

DONE, FAILED, NEEDS_PERSON, INTERRUPTED = 0, 1, 3, 130
"""The exit codes of `reach run`."""

_PAGE = 1000
_PROBLEMS_SHOWN = 5


class Status(Struct, kw_only=True):
    """Each row counts under one of `completed`, `failed`, `cancelled`, `in_review`, `running` and `pending`."""

    name: str
    agent: str
    state: Literal["incomplete", "running", "paused", "waiting", "finished", "cancelled"]
    created_at: datetime
    rows: int
    completed: int
    failed: int
    cancelled: int
    in_review: int
    running: int
    pending: int
    tokens: int
    cost: float | None
    """`None` while nothing that it has used has had a price."""
    max_tokens: int | None
    max_cost: float | None

    @property
    def settled(self) -> int:
        """The rows that no worker has anything to do for."""
        return self.rows - self.running - self.pending

    @property
    def exit_code(self) -> int:
        if self.failed or self.cancelled:
            return FAILED
        return DONE if self.completed == self.rows else NEEDS_PERSON

    def tally(self) -> str:
        names = ("completed", "failed", "cancelled", "in_review", "running", "pending")
        return ", ".join(f"{number:,} {name.replace('_', ' ')}" for name in names if (number := getattr(self, name)))

    def spending(self) -> str:
        tokens = f"{self.tokens:,} of {self.max_tokens:,} tokens" if self.max_tokens else f"{self.tokens:,} tokens"
        if self.max_cost:
            return f"{tokens}, cost {self.cost or 0:.4f} of {self.max_cost:g}"
        return f"{tokens}, cost {self.cost:.4f}" if self.cost else tokens


async def read_status(reach: Reach, batch: Batch) -> Status:
    plan, spent = batch.plan, batch.spending
    unended, unsubmitted = batch.submitted - sum(batch.ended.values()), plan.rows - batch.submitted
    in_review = unended and min(unended, await _count_in_review(reach, batch))
    status = Status(
        name=plan.name,
        agent=plan.agent,
        state="running",
        created_at=datetime.fromtimestamp(plan.created_at).astimezone(),
        rows=plan.rows,
        completed=batch.ended[State.COMPLETED],
        failed=batch.ended[State.FAILED],
        cancelled=batch.ended[State.CANCELLED] + (unsubmitted if batch.is_cancelled else 0),
        in_review=in_review,
        running=unended - in_review,
        pending=0 if batch.is_cancelled else unsubmitted,
        tokens=spent.tokens,
        cost=spent.cost or None,
        max_tokens=int(spent.max_tokens) if spent.max_tokens else plan.pool.max_tokens,
        max_cost=spent.max_cost or plan.pool.max_cost,
    )
    if batch.is_cancelled:
        status.state = "cancelled"
    elif not batch.is_stored:
        status.state = "incomplete"
    elif batch.is_paused:
        status.state = "paused"
    elif status.settled == status.rows:
        status.state = "waiting" if in_review else "finished"
    return status


async def first_problems(reach: Reach, batch: Batch) -> list[str]:
    """The first few rows that have failed or are in review, each with its place in the file and the reason."""
    found: list[str] = []
    for page in pages(0, batch.submitted):
        rows = await read_tasks(batch, page)
        numbers = [row.number for row in rows if not row.outcome or row.outcome.state is State.FAILED]
        for number, standing in zip(numbers, await read_standings(reach, batch, numbers), strict=True):
            if standing.state in (State.FAILED, State.MANUAL_REVIEW):
                [row] = await read_inputs(batch, [number])
                found.append(f"{row.place}: {standing.state}: {' '.join(standing.reason.split())[:200]}")
                if len(found) == _PROBLEMS_SHOWN:
                    return found
    return found


async def _count_in_review(reach: Reach, batch: Batch) -> int:
    total, before, labels = 0, None, {"batch": batch.plan.name}
    while tasks := await reach.tasks(state=State.MANUAL_REVIEW, labels=labels, before=before, limit=_PAGE):
        total += sum(not task.spawned_by for task in tasks)
        before = tasks[-1].task_id
    return total
