"""Lanes, workers, agents and schedules, with charts over time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import floor, log10
from typing import Any

from fastapi import APIRouter, Request, Response
from reach_insights import read_stats

from reach_console.rendering import page
from reach_console.site import CurrentSite
from reach_console.windows import WINDOWS, Window, start_of
from reach_core import Backlog, ConfigError, Reach
from reach_core.extend import Host

router = APIRouter()


@dataclass
class Chart:
    """Stacked bars. `series` pairs each part's label with its colour, and `bars` has its value at each point."""

    title: str
    series: Sequence[tuple[str, str]]
    bars: Sequence[Sequence[float]]
    is_time: bool = False

    @property
    def top(self) -> float:
        """A round number, with a round half, that no bar exceeds."""
        highest = max(map(sum, self.bars), default=0) or 1
        unit = 10.0 ** floor(log10(highest))
        return next(step * unit for step in (2, 4, 6, 8, 10) if step * unit >= highest)


@dataclass
class Load:
    """One agent now: the live workers that serve it, and its work in each lane that has any."""

    workers: int = 0
    backlogs: list[Backlog] = field(default_factory=list)


@router.get("/overview")
async def show(request: Request, site: CurrentSite, window: Window = "1h") -> Response:
    stats = await read_stats(site.reach, since=await start_of(window, site.reach))
    calls = [(point.calls - point.failures, point.failures) for point in stats.timeline]
    latencies = [point.task_latency for point in stats.timeline]
    durations = [(each.p50, each.p95 - each.p50) if each else (0, 0) for each in latencies]
    tokens = [(point.input_tokens or 0, point.output_tokens or 0) for point in stats.timeline]
    charts = [
        Chart("Calls", [("Completed", "run"), ("Failed or in review", "retry")], calls),
        Chart("Task duration", [("Median", "run"), ("to p95", "whole")], durations, is_time=True),
        Chart(
            "Tokens, as far as measured" if stats.models.unmeasured else "Tokens",
            [("In", "model"), ("Out", "review")],
            tokens,
        ),
    ]
    served = await site.reach.overview.served()
    published = [profile.name for profile in await site.reach.overview.agents(installed=False) if not profile.stages]
    busy = [each for each in stats.backlogs if each.ready or each.pending]
    loads = {name: Load() for name in sorted({*published, *(each.agent for each in busy)})}
    for name, load in loads.items():
        load.workers = sum(name in worker.agents for worker in stats.workers)
    for each in busy:
        loads[each.agent].backlogs.append(each)
    schedules, schedules_problem = await _schedules(site.reach)
    return await page(
        request,
        "overview.html",
        stats=stats,
        charts=charts,
        window=window,
        windows=WINDOWS,
        workers=[worker for worker in stats.workers if worker.agents],
        unserved=[each for each in busy if (each.agent, each.lane) not in served],
        loads=loads,
        undelivered=await site.reach.overview.undelivered_notices(),
        schedules=schedules,
        schedules_problem=schedules_problem,
    )


async def _schedules(reach: Reach) -> tuple[list[Any], str]:
    """What plugins know of, or else what is wrong with its configuration."""
    try:
        readers = Host(reach).plugins.collect("reach_console_schedules")
        return [schedule for _, read in readers for schedule in await read(reach)], ""
    except ConfigError as error:
        return [], str(error)
