"""What `reach stats` prints."""

from collections.abc import Iterator
from datetime import datetime

from rich.console import Console
from rich.text import Text

from reach_core.storage import Health
from reach_insights.figures import share
from reach_insights.stats import AgentStats, LaneStats, PipelineStats, Stats
from reach_insights.units import amount, local, money, percent, seconds, size
from reach_insights.views.table import show_line, show_table


def show_stats(console: Console, stats: Stats, asked: datetime | None) -> None:
    for label, text in (("Window", _window(stats, asked)), *_totals(stats), ("Store", _store(stats.store))):
        show_line(console, Text.assemble((f"{label:9}", "bold")), text)
    latencies = [row for lane in stats.lanes for row in _latencies(lane)]
    note = "A hop leaves out the time of models, children and people. A task is end to end."
    show_table(console, "Latency", ["lane", "count", "p50", "p95", "p99", "p95 target", ""], latencies, note)
    headers = ["lane", "backlog", "oldest wait", "pending", "workers", "CPU", "slots"]
    show_table(console, "Lanes now", headers, [*map(_load, stats.lanes)])
    headers = ["agent", "calls", "failed", "review", "retries", "first try", "in the end", "hop p95"]
    show_table(console, "Agents", headers, [*map(_calls, stats.agents)])
    asking = [agent for agent in stats.agents if agent.models.requests]
    note = "-: not measured. +: some requests are missing from the sum."
    headers = ["agent", "requests", "tokens in", "tokens out", "cost", "context p50", "p95"]
    show_table(console, "Models", headers, [*map(_spending, asking)], note)
    headers = ["agent", "answers", "clean", "repaired", "asked again", "unusable", "errors"]
    show_table(console, "Model answers", headers, [*map(_answers, asking)])
    for pipeline in stats.pipelines:
        title = f"Pipeline {pipeline.name}: what each hop adds to a call, on average"
        show_table(
            console, title, ["hop", "calls", "queued", "own time", "model time", "tokens", "hop p95"], _hops(pipeline)
        )


def _window(stats: Stats, asked: datetime | None) -> str:
    text = f"{local(stats.since)} to {local(stats.until)} {stats.until.astimezone():%Z}"
    if asked and (asked - stats.since).total_seconds() >= 60:
        text += f" (not from {local(asked)}: older calls are counted by the hour or day)"
    return text


def _totals(stats: Stats) -> Iterator[tuple[str, str]]:
    calls, tasks, models = stats.calls, stats.tasks, stats.models
    yield "Tasks", _counts(completed=tasks.completed, failed=tasks.failed, cancelled=tasks.cancelled)
    ended = {name: getattr(calls, name) for name in ("completed", "failed", "in_review", "discarded", "cancelled")}
    yield "Calls", _counts(**ended)
    if calls.count:
        yield (
            "Success",
            f"{percent(calls.success_first)} at the first attempt, {percent(calls.success_final)} in the end",
        )

    def lacking(words: str, count: int) -> str:
        return f"; {words} for {count:,} of {models.requests:,} requests" if count else ""

    if models.requests:
        tokens = f"{amount(models.input_tokens)} in, {amount(models.output_tokens)} out"
        yield "Tokens", tokens + lacking("not reported", models.unmeasured)
    if models.cost is not None:
        yield "Cost", money(models.cost) + lacking("unknown", models.unpriced)


def _counts(**counts: int) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items() if count) or "none"


def _store(store: Health) -> str:
    figures = store.figures
    limit = f" of {size(store.limit_bytes)}" if store.limit_bytes else ""
    parts = [f"{store.kind}, {size(store.used_bytes)}{limit}"]
    if "cpu_seconds" in figures:
        cpu = percent(share(figures["cpu_seconds"], figures["uptime_seconds"]))
        parts.append(f"CPU {cpu} since its start, {amount(figures.get('commands_per_second'))} commands/s now")
    if "latency_events" in figures:
        worst = [
            f"{name.removeprefix('latency_').removesuffix('_seconds')} {seconds(value)}"
            for name, value in figures.items()
            if name.startswith("latency_") and name.endswith("_seconds")
        ]
        parts.append(f"latency events: {', '.join(worst) or 'none recorded'}")
    return "; ".join([*parts, *store.warnings])


def _latencies(lane: LaneStats) -> Iterator[list[str]]:
    kinds = ("hop", lane.calls.hop, lane.hop_on_target), ("task", lane.tasks.latency, lane.tasks_on_target)
    for kind, found, met in kinds:
        if found:
            times = map(seconds, (found.p50, found.p95, found.p99, lane.target))
            yield [f"{lane.lane} {kind}", amount(found.count), *times, "met" if met else "missed"]


def _load(lane: LaneStats) -> list[str]:
    queues = amount(lane.backlog), seconds(lane.oldest_wait if lane.backlog else None), amount(lane.pending)
    return [lane.lane, *queues, amount(lane.workers), percent(lane.cpu), percent(lane.slots)]


def _calls(agent: AgentStats) -> list[str]:
    calls = agent.calls
    counts = map(amount, (calls.count, calls.failed + calls.discarded, calls.in_review, calls.retries))
    success = percent(calls.success_first), percent(calls.success_final)
    return [agent.agent, *counts, *success, seconds(calls.hop.p95 if calls.hop else None)]


def _spending(agent: AgentStats) -> list[str]:
    models = agent.models
    tokens = [_sum(amount(n), n, models.unmeasured) for n in (models.input_tokens, models.output_tokens)]
    cost = _sum(money(models.cost), models.cost, models.unpriced)
    context = (models.context.p50, models.context.p95) if models.context else (None, None)
    return [agent.agent, amount(models.requests), *tokens, cost, *map(amount, context)]


def _sum(text: str, value: float | None, missing_requests: int) -> str:
    """Marks a sum from which some requests are missing."""
    return f"{text}+" if value and missing_requests else text


def _answers(agent: AgentStats) -> list[str]:
    models = agent.models
    shares = map(percent, models.answer_shares.values())
    return [agent.agent, amount(sum(models.answers.values())), *shares, amount(models.unusable), amount(models.errors)]


def _hops(pipeline: PipelineStats) -> list[list[str]]:
    return [
        [
            hop.agent,
            amount(hop.calls.count),
            *map(seconds, (hop.calls.mean_queue_time, hop.calls.mean_own_time, hop.calls.mean_model_time)),
            amount(hop.calls.mean_tokens),
            seconds(hop.calls.hop.p95 if hop.calls.hop else None),
        ]
        for hop in pipeline.hops
    ]
