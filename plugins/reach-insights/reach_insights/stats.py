"""The figures of a namespace, from counters: the cost of reading them does not grow with the number of tasks."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from statistics import fmean

from reach_core import LANES, Backlog, Lane, Reach, WorkerStatus
from reach_core.storage import Health
from reach_insights.figures import Calls, Models, Tasks, total
from reach_insights.histogram import Percentiles
from reach_insights.settings import InsightsSettings
from reach_insights.window import Window, as_datetime, check_known

_DAY = 86_400
_STEPS = (60, 300, 900, 3600, 3 * 3600, 6 * 3600, _DAY)
_MOST_POINTS = 130


@dataclass(frozen=True, kw_only=True)
class LaneStats:
    lane: Lane
    calls: Calls
    tasks: Tasks
    target: float
    hop_on_target: bool | None
    """Whether the p95 is within `target`."""
    tasks_on_target: bool | None
    backlog: int
    """Calls that are ready and unclaimed now. One that waits for a timer, a child or a person is not among them."""
    oldest_wait: float
    pending: int
    """Calls that workers hold."""
    workers: int
    cpu: float | None
    """The mean share of one core that these workers use."""
    slots: float | None
    """The mean share of slots in use, taking each worker's fullest agent."""


@dataclass(frozen=True, kw_only=True)
class AgentStats:
    agent: str
    calls: Calls
    models: Models


@dataclass(frozen=True, kw_only=True)
class PipelineStats:
    """A pipeline, or an agent that hands its work on. The means in each hop's `calls` are what that hop adds."""

    name: str
    tasks: Tasks
    hops: list[AgentStats]


@dataclass(frozen=True, kw_only=True)
class Point:
    """One step of a chart."""

    at: datetime
    calls: int
    failures: int
    """Failed, in review or discarded."""
    hop: Percentiles | None
    task_latency: Percentiles | None
    input_tokens: int | None
    output_tokens: int | None


@dataclass(frozen=True, kw_only=True)
class Stats:
    """Times are seconds, shares run from 0 to 1, and `None` is "not measured"."""

    since: datetime
    """Where the figures really begin: earlier than was asked for, if that fell inside a minute, hour or day."""
    until: datetime
    calls: Calls
    tasks: Tasks
    models: Models
    lanes: list[LaneStats]
    agents: list[AgentStats]
    pipelines: list[PipelineStats]
    backlogs: list[Backlog]
    workers: list[WorkerStatus]
    store: Health
    step: int
    timeline: list[Point]
    """A point for every `step` seconds, idle ones included."""


async def read_stats(
    reach: Reach, *, since: datetime | None = None, agent: str | None = None, timeline: bool = True
) -> Stats:
    """Read the figures of all workers since a time, or all that are retained. `agent` may name a pipeline."""
    targets = reach.config.section("insights", InsightsSettings).targets
    window = await Window.read(reach, since)
    backlogs, workers = await reach.overview.backlogs(), await reach.overview.workers()
    if agent is not None:
        window = window.of_agent(agent)
        if not window.series:
            await check_known(reach, agent)
        names = {agent, *(series.agent for series in window.series)}
        backlogs = [backlog for backlog in backlogs if backlog.agent in names]
        workers = [worker for worker in workers if names & worker.agents.keys()]
    lanes = window.by(lambda series: series.lane)
    everything, step = total(lanes.values()), _step(window)
    return Stats(
        since=as_datetime(window.start),
        until=as_datetime(window.end),
        calls=Calls.of(everything),
        tasks=Tasks.of(everything),
        models=Models.of(everything),
        lanes=[_lane(lane, lanes[lane], getattr(targets, lane), backlogs, workers) for lane in LANES],
        agents=[_agent(*item) for item in sorted(window.by(lambda series: series.agent).items())],
        pipelines=[found for found in await _pipelines(reach, window) if agent in (None, found.name)],
        backlogs=backlogs,
        workers=workers,
        store=await reach.overview.health(),
        step=step,
        timeline=_timeline(window, step) if timeline else [],
    )


def _agent(name: str, amounts: Counter[str]) -> AgentStats:
    return AgentStats(agent=name, calls=Calls.of(amounts), models=Models.of(amounts))


def _lane(
    lane: Lane, amounts: Counter[str], target: float, backlogs: list[Backlog], workers: list[WorkerStatus]
) -> LaneStats:
    calls, tasks = Calls.of(amounts), Tasks.of(amounts)
    queued = [backlog for backlog in backlogs if backlog.lane == lane]
    serving = [worker for worker in workers if lane in worker.lanes and worker.agents]
    return LaneStats(
        lane=lane,
        calls=calls,
        tasks=tasks,
        target=target,
        hop_on_target=calls.hop.p95 <= target if calls.hop else None,
        tasks_on_target=tasks.latency.p95 <= target if tasks.latency else None,
        backlog=sum(backlog.ready for backlog in queued),
        oldest_wait=max((backlog.oldest_wait for backlog in queued), default=0),
        pending=sum(backlog.pending for backlog in queued),
        workers=len(serving),
        cpu=fmean(worker.cpu for worker in serving) if serving else None,
        slots=fmean(worker.fullest for worker in serving) if serving else None,
    )


async def _pipelines(reach: Reach, window: Window) -> list[PipelineStats]:
    names = sorted({series.called for series in window.series if series.called != series.agent})
    if not names:
        return []
    stages = {profile.name: profile.stages for profile in await reach.overview.agents(installed=False)}
    amounts = window.by(lambda series: (series.called, series.agent))
    found = []
    for name in names:
        hops = {agent: figures for (called, agent), figures in sorted(amounts.items()) if called == name}
        order = dict.fromkeys(agent for agent in (*_agents_in(name, stages), *hops) if agent in hops)
        tasks = Tasks.of(total(hops.values()))
        found.append(PipelineStats(name=name, tasks=tasks, hops=[_agent(agent, hops[agent]) for agent in order]))
    return found


def _agents_in(name: str, stages: dict[str, tuple[str, ...]]) -> list[str]:
    """A pipeline's agents in order, with nested pipelines expanded."""
    if not stages.get(name):
        return [name]
    others = {key: value for key, value in stages.items() if key != name}  # a pipeline may contain itself
    return [agent for stage in stages[name] for agent in _agents_in(stage, others)]


def _step(window: Window) -> int:
    """A step holds whole periods, or an hour's calls would show as one minute's."""
    shortest = max([(window.end - window.start) / _MOST_POINTS, *(period.length for period in window.periods)])
    return next((step for step in _STEPS if step >= shortest), int(shortest // _DAY + 1) * _DAY)


def _timeline(window: Window, step: int) -> list[Point]:
    parts: defaultdict[int, list[Counter[str]]] = defaultdict(list)
    for period in window.periods:
        parts[period.start // step] += period.series.values()
    points = []
    for number in range(int(window.start // step), int(window.end // step) + 1):
        amounts = total(parts[number])
        calls, models = Calls.of(amounts), Models.of(amounts)
        point = Point(
            at=as_datetime(number * step),
            calls=calls.count,
            failures=calls.count - calls.completed,
            hop=calls.hop,
            task_latency=Tasks.of(amounts).latency,
            input_tokens=models.input_tokens,
            output_tokens=models.output_tokens,
        )
        points.append(point)
    return points
