"""Two versions of an agent, side by side."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from difflib import unified_diff
from typing import Any, Literal

from msgspec import json

from reach_core import Reach, UsageError
from reach_core.extend import Host, keys
from reach_insights import intervals
from reach_insights.figures import Calls, Models, total
from reach_insights.histogram import Histogram
from reach_insights.intervals import Estimate
from reach_insights.window import Window, as_datetime, check_known

Unit = Literal["share", "seconds", "tokens"]
Verdict = Literal["better", "worse", "may be noise", "too few calls", "not measured"]
_HIGHER_IS_BETTER = ("first attempt", "in the end", "clean answers")
_CAVEAT = "This has not looked at outputs, so a quicker or cheaper version may give worse answers. `reach eval` does."


@dataclass(frozen=True, kw_only=True)
class Version:
    version: str
    calls: int
    first_seen: datetime
    """As exact as the counters: to the minute, or for older calls the hour or day."""
    last_seen: datetime
    lanes: list[str]


@dataclass(frozen=True, kw_only=True)
class Measure:
    name: str
    unit: Unit
    before: Estimate | None
    after: Estimate | None
    change: Estimate | None
    verdict: Verdict


@dataclass(frozen=True, kw_only=True)
class Comparison:
    agent: str
    before: Version
    after: Version
    other_versions: list[Version]
    source_diff: list[str]
    changed_text: list[str]
    """The module-level constants, helpers and classes that the agent reads, and that differ."""
    settings: dict[str, tuple[Any, Any]]
    """Those that differ, before and after."""
    measures: list[Measure]
    also_changed: dict[str, list[str]]
    """Other agents that ran in more than one version during these calls."""
    caveat: str = _CAVEAT
    """Show this wherever a verdict is shown."""


@dataclass
class _Activity:
    """When and where a version had calls."""

    first: float = float("inf")
    last: float = 0
    lanes: set[str] = field(default_factory=set)


async def compare_versions(
    reach: Reach, agent: str, *, before: str | None = None, after: str | None = None, since: datetime | None = None
) -> Comparison:
    """Raises `UsageError` unless two versions have calls."""
    window, described = await Window.read(reach, since), await _published_versions(reach, agent)
    amounts = window.by(lambda series: (series.agent, series.version))
    versions = _versions(window, agent, amounts)
    versions.sort(key=lambda v: (v.last_seen, described.get(v.version, {}).get("published_at", 0), v.first_seen))
    if not versions:
        await check_known(reach, agent)
        if stages := sorted({series.agent for series in window.series if series.called == agent}):
            raise UsageError(f"{agent} is a pipeline, and has no versions: compare one of {', '.join(stages)}")
    old, new = _choose(agent, versions, before, after)
    first, second = (described.get(version.version, {}) for version in (old, new))
    estimates = (_estimates(window, agent, version.version) for version in (old, new))
    return Comparison(
        agent=agent,
        before=old,
        after=new,
        other_versions=[version for version in versions if version not in (old, new)],
        source_diff=list(unified_diff(_source(first), _source(second), n=2, lineterm=""))[2:],  # no file names
        changed_text=sorted(_changed(first.get("text", {}), second.get("text", {}))),
        settings=_changed(_settings(first), _settings(second)),
        measures=_measures(*estimates),
        also_changed=_also_changed(window, agent, old, new),
    )


def _versions(window: Window, agent: str, amounts: dict[tuple[str, str], Counter[str]]) -> list[Version]:
    activities: defaultdict[str, _Activity] = defaultdict(_Activity)
    for period in window.periods:
        for series in period.series:
            if series.agent == agent and series.version:  # a call that never started has no version
                activity = activities[series.version]
                activity.first = min(activity.first, period.start)
                activity.last = max(activity.last, min(period.start + period.length, window.end))
                activity.lanes.add(series.lane)
    versions = [
        Version(
            version=name,
            calls=Calls.of(amounts[agent, name]).count,
            first_seen=as_datetime(activity.first),
            last_seen=as_datetime(activity.last),
            lanes=sorted(activity.lanes),
        )
        for name, activity in activities.items()
    ]
    return [version for version in versions if version.calls]


def _choose(agent: str, versions: list[Version], before: str | None, after: str | None) -> tuple[Version, Version]:
    named = {version.version: version for version in versions}
    listing = ", ".join(f"{version.version} ({version.calls:,})" for version in versions) or "none"
    for name in (before, after):
        if name is not None and name not in named:
            raise UsageError(f"version {name!r} of {agent} has no calls. Versions with calls: {listing}")
    if len(versions) < 2:
        raise UsageError(f"a comparison needs two versions of {agent} that have calls. Versions with calls: {listing}")
    if before is not None and before == after:
        raise UsageError(f"name two different versions of {agent}: {listing}")
    new = named[after] if after else next(v for v in reversed(versions) if v.version != before)
    others = [version for version in reversed(versions) if version is not new]
    if before:
        return named[before], new
    # An agent has a version for each lane whose settings differ, so the earlier version is one from the same lane.
    in_same_lane = [version for version in others if set(version.lanes) & set(new.lanes)]
    return (in_same_lane or others)[0], new


def _source(description: dict[str, Any]) -> list[str]:
    return str(description.get("source", "")).splitlines()


def _settings(description: dict[str, Any]) -> dict[str, Any]:
    model = {f"model.{key}": value for key, value in description.get("model", {}).items()}
    return {**description.get("settings", {}), **model}


def _changed(before: dict[str, Any], after: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    return {key: (before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key)}


def _estimates(window: Window, agent: str, version: str) -> dict[tuple[str, Unit], Estimate | None]:
    own = {series: n for series, n in window.series.items() if (series.agent, series.version) == (agent, version)}
    amounts = total(own.values())
    calls, models = Calls.of(amounts), Models.of(amounts)
    answers, hops = sum(models.answers.values()), Histogram(amounts, "hop")
    tasks = Histogram(total(n for series, n in own.items() if series.called == agent), "task")
    # The counter holds each call's tokens squared, rounded to thousands. Adding the largest possible rounding error
    # makes the interval too wide rather than too narrow.
    squares = amounts["call_kilotokens_squared"] * 1000 + 500 * hops.count
    has_tokens = amounts["call_tokens"] and models.unmeasured <= models.errors
    return {
        ("first attempt", "share"): intervals.proportion(calls.first_attempt, calls.count),
        ("in the end", "share"): intervals.proportion(calls.completed, calls.count),
        **{
            (f"{name} p{percent}", "seconds"): intervals.quantile(histogram, percent / 100)
            for name, histogram in (("hop", hops), ("model", Histogram(amounts, "model")), ("task", tasks))
            for percent in (50, 95)
        },
        ("tokens a call", "tokens"): intervals.mean(amounts["call_tokens"], squares, hops.count if has_tokens else 0),
        ("clean answers", "share"): intervals.proportion(models.answers["clean"], answers),
        ("unusable replies", "share"): intervals.proportion(models.unusable, answers + models.unusable),
    }


def _measures(
    before: dict[tuple[str, Unit], Estimate | None], after: dict[tuple[str, Unit], Estimate | None]
) -> list[Measure]:
    measures = []
    for (name, unit), old in before.items():
        if (new := after[name, unit]) or old:
            change = intervals.difference(old, new) if old and new else None
            verdict = _verdict(name, change)
            measures.append(Measure(name=name, unit=unit, before=old, after=new, change=change, verdict=verdict))
    return measures


def _verdict(name: str, change: Estimate | None) -> Verdict:
    if not change:
        return "not measured"
    rose, fell = change.low is not None and change.low > 0, change.high is not None and change.high < 0
    if rose or fell:
        improved = rose if name in _HIGHER_IS_BETTER else fell
        return "better" if improved else "worse"
    return "too few calls" if change.low is None or change.high is None else "may be noise"


def _also_changed(window: Window, agent: str, old: Version, new: Version) -> dict[str, list[str]]:
    start, end = min(old.first_seen, new.first_seen).timestamp(), max(old.last_seen, new.last_seen).timestamp()
    seen: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for period in window.periods:
        if period.start < end and period.start + period.length > start:
            for series in period.series:
                if series.agent != agent and series.version:
                    seen[series.agent, series.lane][series.version] = None
    return {name: list(versions) for (name, _), versions in sorted(seen.items()) if len(versions) > 1}


async def _published_versions(reach: Reach, agent: str) -> dict[str, dict[str, Any]]:
    """Each version's `source`, `text`, `settings`, `model`, and when a worker last published it."""
    [record] = await Host(reach).store.read([keys.VERSIONS])
    found = ((field.partition("|"), raw) for field, raw in record.items())
    return {version: json.decode(raw) for (name, _, version), raw in found if name == agent}
