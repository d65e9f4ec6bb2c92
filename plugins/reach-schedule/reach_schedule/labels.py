"""How a task knows the tick that started it."""

from datetime import datetime

from reach_core import Context

SCHEDULE = "schedule"
SCHEDULED_AT = "scheduled_at"


def scheduled_at(ctx: Context) -> datetime | None:
    """The time of the tick that started this task, as the schedule's zone shows it. `None` if no schedule did.

    It is the same in every call of the task, on every attempt, and however late the task runs.
    """
    text = ctx.labels.get(SCHEDULED_AT)
    return datetime.fromisoformat(text) if text else None
