"""The counters of a stretch of time."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import TypeVar

from reach_core import PERSON, Reach, UnknownAgent
from reach_core.extend import suggest
from reach_insights.counters import Period, Series, read_periods
from reach_insights.figures import total

_Key = TypeVar("_Key", bound=Hashable)


@dataclass(frozen=True)
class Window:
    start: float
    """Counters are kept by the minute, hour or day, so this can be earlier than was asked for."""
    end: float
    periods: list[Period]

    @classmethod
    async def read(cls, reach: Reach, since: datetime | None) -> Window:
        now = await reach.overview.now()
        periods = await read_periods(reach, since.timestamp() if since else 0)
        start = min([now, since.timestamp() if since else now, *(period.start for period in periods)])
        # A question to a person is stored as a call in review. Left in, it would count as a failure.
        return cls(start, now, _keep(periods, lambda series: series.agent != PERSON))

    def of_agent(self, name: str) -> Window:
        """Its own calls, and those of the pipeline or the chain of handoffs that it names."""
        periods = _keep(self.periods, lambda series: name in (series.agent, series.called))
        for period in periods:
            for series, amounts in period.series.items():
                # A task's figures are stored with its last hop, but belong to the agent or pipeline that was submitted.
                if series.called != name:
                    period.series[series] = Counter({k: n for k, n in amounts.items() if not k.startswith("task")})
        return Window(self.start, self.end, periods)

    @cached_property
    def series(self) -> dict[Series, Counter[str]]:
        parts = defaultdict(list)
        for period in self.periods:
            for series, amounts in period.series.items():
                parts[series].append(amounts)
        return {series: total(found) for series, found in parts.items()}

    def by(self, key: Callable[[Series], _Key]) -> defaultdict[_Key, Counter[str]]:
        parts = defaultdict(list)
        for series, amounts in self.series.items():
            parts[key(series)].append(amounts)
        return defaultdict(Counter, {name: total(found) for name, found in parts.items()})


async def check_known(reach: Reach, agent: str) -> None:
    """Raise `UnknownAgent` for a misspelt name, which would otherwise look like an agent with no calls."""
    names = [profile.name for profile in await reach.overview.agents()]
    if agent not in names:
        raise UnknownAgent(f"unknown agent {agent!r}{suggest(agent, names)}")


def as_datetime(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


def _keep(periods: list[Period], wanted: Callable[[Series], bool]) -> list[Period]:
    return [Period(p.start, p.length, {key: n for key, n in p.series.items() if wanted(key)}) for p in periods]
