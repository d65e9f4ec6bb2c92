"""Statistics, as counters that ride along in the commits they describe.

A counter belongs to a period and a series. Periods start as minutes and are folded into hours and then days as they
age, so a month is a few hundred records however many calls it had. Times are in microseconds, costs in billionths.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from math import log2
from typing import NamedTuple

from reach_core.engine.session import Session
from reach_core.protocol import keys
from reach_core.protocol.records import Call, ModelAttempt
from reach_core.protocol.states import State
from reach_core.storage import Add, Change, Delete, Equals, Index, Operation, Unindex

MINUTE, HOUR, DAY = 60, 3600, 86_400
_FOLD = {MINUTE: (HOUR, 2 * HOUR), HOUR: (DAY, 3 * DAY)}  # length: (folded into, once this old)
_BUCKETS_PER_DOUBLING = 8


class Series(NamedTuple):
    agent: str
    version: str
    lane: str
    called: str
    """The pipeline, or the start of the chain of handoffs, that the calls were part of; else the agent itself."""


@dataclass(frozen=True)
class Period:
    start: int
    length: int
    series: dict[Series, Counter[str]]


def count(call: Call, at: float, amounts: dict[str, int]) -> tuple[Operation, Operation]:
    period = f"{int(at) // MINUTE * MINUTE:011}+60"
    series = f"{call.agent}|{call.version}|{call.lane}|{call.called}|"
    return Add(keys.counters(period), {series + name: n for name, n in amounts.items()}), Index(keys.PERIODS, period)


def of_review(call: Call) -> dict[str, int]:
    return {State.MANUAL_REVIEW: 1, "reviews": 1, "retries": call.new_retries}


def of_ending(call: Call) -> dict[str, int]:
    """A call ended. Reopening it takes back its count by state, and leaves the rest."""
    amounts: dict[str, int] = {call.state: 1}
    if call.attempts > call.counted_attempts:
        amounts["retries"] = call.new_retries
    if call.state is State.CANCELLED:
        return amounts | ({"discarded": 1} if call.history[-1].code == "discarded" else {})
    amounts[f"hop:{bucket(call.hop_time)}"] = 1
    amounts["queue_time"] = int(call.queue_time * 1e6)
    amounts["own_time"] = int(call.own_time * 1e6)
    if call.attempts == 1 and call.state is State.COMPLETED and not call.edition and not call.history[-1].by:
        amounts["first_attempt"] = 1
    if tokens := call.usage.tokens:
        amounts |= {"call_tokens": tokens, "call_kilotokens_squared": round(tokens * tokens / 1000)}
    return amounts


def of_model_attempt(attempt: ModelAttempt) -> dict[str, int]:
    usage = attempt.usage
    amounts = {
        "model_requests": 1,
        f"answers:{attempt.outcome}": 1,
        "model_time": int(attempt.duration * 1e6),
        "input_tokens": usage.input_tokens or 0,
        "output_tokens": usage.output_tokens or 0,
        "cached_tokens": usage.cached_tokens or 0,
        "unmeasured": usage.unmeasured,
    }
    if usage.input_tokens:
        amounts[f"context:{bucket(usage.input_tokens / 1e6)}"] = 1
    if usage.cost is not None:
        amounts |= {"priced": 1, "cost": round(usage.cost * 1e9)}
    return amounts


def bucket(seconds: float) -> int:
    return round(log2(max(seconds * 1e6, 1)) * _BUCKETS_PER_DOUBLING)


class Counters:
    """Reads the statistics. A histogram is a set of counters such as `hop:97`; see `bucket_value`."""

    def __init__(self, session: Session) -> None:
        self._session = session

    @staticmethod
    def bucket_value(number: int) -> float:
        """The middle of a bucket, within 4.5% of all it holds: microseconds, or tokens for `context`."""
        return float(2 ** (number / _BUCKETS_PER_DOUBLING))

    async def read(self, since: float = 0) -> list[Period]:
        """Return the periods that end after `since`, oldest first."""
        names = [name for name in await self._session.members(keys.PERIODS) if sum(_span(name)) > since]
        periods = []
        for name, record in zip(names, await self._session.store.read([*map(keys.counters, names)]), strict=True):
            by_name: dict[str, Counter[str]] = {}
            for field, value in record.items():
                series, _, metric = field.rpartition("|")
                by_name.setdefault(series, Counter())[metric] = int(value)
            periods.append(Period(*_span(name), {Series(*key.split("|")): found for key, found in by_name.items()}))
        return periods


async def fold_periods(session: Session, retention: float) -> None:
    """Fold old periods into longer ones, and delete those past the retention."""
    for name in await session.members(keys.PERIODS):
        (start, length), key = _span(name), keys.counters(name)
        age = session.now() - start - length
        change = Change([], [Delete(key), Unindex(keys.PERIODS, name)], [])
        if age <= retention:
            if length not in _FOLD or age < _FOLD[length][1]:
                continue
            [record] = await session.store.read([key])
            longer = _FOLD[length][0]
            into = f"{start // longer * longer:011}+{longer}"
            change.guards += [Equals(key, field, value) for field, value in record.items()]
            change.operations += [Add(keys.counters(into), {field: int(value) for field, value in record.items()})]
            change.operations += [Index(keys.PERIODS, into)]
        await session.send_now(change)


def _span(name: str) -> tuple[int, int]:
    start, _, length = name.partition("+")
    return int(start), int(length)
