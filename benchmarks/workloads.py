"""The work that every system does, and how it is timed. Every result is checked."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import count
from statistics import median
from time import perf_counter
from typing import Any

Payload = dict[str, Any]
Chain = Callable[[Payload], Awaitable[Payload]]
FanOut = Callable[[Payload, int], Awaitable[list[Payload]]]
Job = Callable[[], Awaitable[object]]

STEPS = 4
IN_FLIGHT = 100
_serials = count()


@dataclass
class System:
    chain: Chain
    """Pass the payload through four agents in turn."""
    fan_out: FanOut
    """Send each of `parts(payload, width)` to an agent and gather the results in order."""
    controller: Chain | None = None
    """The chain as one agent that makes four calls, where that is a different thing."""


def payload(size: int = 1000) -> Payload:
    """A payload unlike any other, so that no cache can answer and no result can pass for another's."""
    return {"serial": next(_serials), "hops": 0, "text": "x" * size}


def hop(value: Payload) -> Payload:
    """All that an agent does: leave a mark to show that it ran."""
    return {**value, "hops": value["hops"] + 1}


def parts(value: Payload, width: int) -> list[Payload]:
    return [{**value, "part": part} for part in range(width)]


def expect(actual: object, wanted: object) -> None:
    if actual != wanted:
        raise AssertionError(f"wrong result: wanted {wanted!r:.200}, got {actual!r:.200}")


async def run_chain(chain: Chain, *, steps: int = STEPS, size: int = 1000) -> None:
    value = payload(size)
    expect(await chain(value), {**value, "hops": steps})


async def run_fan_out(fan_out: FanOut, width: int) -> None:
    value = payload()
    expect(await fan_out(value, width), [hop(part) for part in parts(value, width)])


async def elapsed(job: Job) -> float:
    start = perf_counter()
    await job()
    return perf_counter() - start


async def timings(job: Job, seconds: float) -> list[float]:
    """Repeat a job for about that long, and at least once."""
    end = perf_counter() + seconds
    samples = [await elapsed(job)]
    while perf_counter() < end:
        samples.append(await elapsed(job))
    return samples


async def p50(job: Job, seconds: float = 0.7) -> float:
    """The median time of a job that runs alone, after a warm-up."""
    await timings(job, seconds / 4)
    return median(await timings(job, seconds))


async def rate(job: Job, seconds: float = 1.5, *, in_flight: int = IN_FLIGHT) -> float:
    """Jobs finished a second with `in_flight` of them under way, after a warm-up."""

    async def load(duration: float) -> float:
        start = perf_counter()
        finished = await asyncio.gather(*(timings(job, duration) for _ in range(in_flight)))
        return sum(map(len, finished)) / (perf_counter() - start)

    await load(seconds / 5)
    return await load(seconds)


async def alternate(*measures: Callable[[], Awaitable[float]], turns: int = 3) -> list[float]:
    """The median of each measure, taken in turns so that a noisy moment does not favour one."""
    rows = [[await measure() for measure in measures] for _ in range(turns)]
    return [median(column) for column in zip(*rows, strict=True)]
