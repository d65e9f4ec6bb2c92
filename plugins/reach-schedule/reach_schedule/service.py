"""What a worker does for schedules: check them, tick, and clear away those that were removed."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from reach_core import Agent, ConfigError, InvalidPayload, LimitExceeded, Reach, UnknownAgent
from reach_core.extend import Host, every
from reach_schedule.progress import forget_removed
from reach_schedule.settings import Schedule, configured
from reach_schedule.ticker import Ticker

_SHORTEST_RETENTION = 1
_LONGEST_PAUSE = 60


@asynccontextmanager
async def keep_schedules(reach: Reach) -> AsyncIterator[None]:
    host, schedules = Host(reach), configured(reach.config)
    for name, schedule in schedules.items():
        await _check(reach, name, schedule)
    tickers = [Ticker(reach, name, schedule) for name, schedule in schedules.items()]

    retention = max(reach.config.retention, _SHORTEST_RETENTION)
    forget = partial(forget_removed, host, schedules.keys(), after=retention)
    keep_forgetting = partial(every, min(retention / 4, _LONGEST_PAUSE), forget, lambda: host.takes_any_task)
    async with host.running(keep_forgetting, *(ticker.run for ticker in tickers)):
        yield


async def _check(reach: Reach, name: str, schedule: Schedule) -> None:
    """Raise `ConfigError` now for what would otherwise fail at the first tick, when nobody is looking."""
    try:
        if receiver := await _receiver(reach, schedule.agent):
            receiver.input.encode(schedule.payload, f"the input of {schedule.agent}", reach.config.limits)
    except UnknownAgent as error:
        raise ConfigError(f"configuration: schedules.{name}.agent: {error}") from None
    except (InvalidPayload, LimitExceeded) as error:
        raise ConfigError(f"configuration: schedules.{name}.payload: {error}") from None


async def _receiver(
    reach: Reach, wanted: Agent[Any, Any] | str, within: tuple[str, ...] = ()
) -> Agent[Any, Any] | None:
    """The agent that gets the payload, if its code is at hand. Raises `UnknownAgent`, also for a pipeline's stage."""
    if isinstance(wanted, str):
        agent = Host(reach).agents.get(wanted) or reach.installed.get(wanted)
        if not agent and wanted not in reach.config.served_elsewhere:
            await reach.describe(wanted)  # another worker may have published it
    else:
        agent = wanted
    if not agent or not agent.stages:
        return agent
    if agent.name in within:
        raise ConfigError(f"configuration: pipeline {agent.name} contains itself")
    receivers = [await _receiver(reach, stage, (*within, agent.name)) for stage in agent.stages]
    return receivers[0]
