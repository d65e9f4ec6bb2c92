"""Will the store keep what it is given, and has it room for all that `retention` keeps?"""

from reach_core import Reach
from reach_insights.doctor.finding import Finding
from reach_insights.figures import Tasks, total
from reach_insights.units import size
from reach_insights.window import Window, as_datetime

_DAY = 86_400
_FEWEST_TASKS = 1000
"""With fewer, the server's own buffers would pass for the size of the tasks."""
_NEARLY_FULL = 0.8
_FULL = 0.95


async def check_storage(reach: Reach) -> list[Finding]:
    health = await reach.overview.health()
    remedy = "Do as the message says, unless these tasks may be lost."
    findings = [Finding("storage", "problem", warning, remedy) for warning in health.warnings]
    return findings or [Finding("storage", "ok", f"{health.kind} at {health.location}; {health.durability}")]


async def check_room(reach: Reach) -> list[Finding]:
    health, config = await reach.overview.health(), reach.config
    if not (limit := health.limit_bytes or health.figures.get("system_memory_bytes")):
        return [Finding("room", "ok", f"{size(health.used_bytes)} used; the store has no limit of its own")]
    used = f"{size(health.used_bytes)} used of {size(limit)}"
    if health.used_bytes > limit * _FULL:
        remedy = "Raise Redis's maxmemory, or lower `retention` or `max_finished_tasks` in reach.toml."
        return [Finding("room", "problem", f"{used}: a full store accepts no tasks", remedy)]
    retained = sum((await reach.overview.finished_tasks()).values())
    if retained < _FEWEST_TASKS:
        return [Finding("room", "ok", f"{used}; a forecast needs {_FEWEST_TASKS:,} finished tasks")]
    overhead = health.figures.get("memory_startup_bytes", 0)
    per_task = max(1, health.used_bytes - overhead) / retained
    daily = await _tasks_a_day(reach)
    kept = min(daily * config.retention / _DAY, config.max_finished_tasks or float("inf"))
    needed = max(health.used_bytes, overhead + kept * per_task)
    message = (
        f"{used}; if all of that is tasks, each takes {size(per_task)}, "
        f"and at {daily:,.0f} tasks a day those retained need about {size(needed)}"
    )
    if needed <= limit * _NEARLY_FULL:
        return [Finding("room", "ok", message)]
    fitting = max(1, int((limit * _NEARLY_FULL - overhead) / per_task))
    remedy = f"Set max_finished_tasks = {fitting} or a shorter `retention` in reach.toml, or give Redis more memory."
    return [Finding("room", "problem" if needed > limit else "warning", message, remedy)]


async def _tasks_a_day(reach: Reach) -> float:
    """Over the last week, and over no less than a day: a first burst is not taken for the rate of every minute."""
    window = await Window.read(reach, as_datetime(await reach.overview.now() - 7 * _DAY))
    tasks = Tasks.of(total(window.series.values()))
    span = window.end - min((period.start for period in window.periods), default=window.end)
    span = max(span, min(_DAY, reach.config.retention))
    return (tasks.completed + tasks.failed + tasks.cancelled) / span * _DAY
