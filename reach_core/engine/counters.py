"""Statistics, as counters that ride along in the commits they describe.

A counter belongs to a period and a series. Periods start as minutes and are folded into hours and then days as they
age, so a month is a few hundred records however many calls it had. Times are in microseconds, costs in billionths.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache, lru_cache
from math import log2
from typing import NamedTuple

from msgspec import json

from reach_core.engine.session import Session
from reach_core.protocol import keys
from reach_core.protocol.records import Call, ModelAttempt
from reach_core.protocol.states import State
from reach_core.storage import Add, Change, Delete, Equals, Index, Put, Unindex

MINUTE, HOUR, DAY = 60, 3600, 86_400
_FOLD = {MINUTE: (HOUR, 2 * HOUR), HOUR: (DAY, 3 * DAY)}  # length: (folded into, once this old)
_BUCKETS_PER_DOUBLING = 8
_PACK_AFTER = 30
_PACKED = "p"
"""Ends the name of a period that holds one field per series, not one per counter, and so reads ten times as fast."""
_TAKEN_BACK = "taken_back"
_unpack = json.Decoder(dict[str, int]).decode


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


def count(call: Call, at: float, amounts: dict[str, int]) -> tuple[Add, Index]:
    key, listing = _minute(int(at) // MINUTE)
    series = f"{call.agent}|{call.version}|{call.lane}|{call.called}|"
    return Add(key, {series + name: n for name, n in amounts.items()}), listing


def take_back(call: Call, at: float, metric: str) -> tuple[Add, Index]:
    """Undo a count in the minute that it was made in. The mark makes a fold that has not seen this fail."""
    add, listing = count(call, at, {metric: -1})
    add.amounts[_TAKEN_BACK] = 1
    return add, listing


@lru_cache(maxsize=2)
def _minute(number: int) -> tuple[str, Index]:
    period = f"{number * MINUTE:011}+{MINUTE}"
    return keys.counters(period), Index(keys.PERIODS, period)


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
    if attempt.outcome not in ("error", "recorded"):
        amounts[f"model:{bucket(attempt.duration)}"] = 1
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
        """Return the periods that end after `since`, oldest first. A minute can come in two parts."""
        names = [name for name in await self._session.members(keys.PERIODS) if sum(_span(name)) > since]
        records = await self._session.store.read([*map(keys.counters, names)])
        series = cache(lambda key: Series(*key.split("|")))
        return [
            Period(*_span(name), {series(key): amounts for key, amounts in _amounts(name, record).items()})
            for name, record in zip(names, records, strict=True)
        ]


async def fold_periods(session: Session, retention: float) -> None:
    """Pack the minutes that are over, fold old periods into longer ones, and delete those past the retention."""
    for name in await session.members(keys.PERIODS):
        (start, length), key = _span(name), keys.counters(name)
        age, longer = session.now() - start - length, length
        while longer in _FOLD and age >= _FOLD[longer][1]:
            longer = _FOLD[longer][0]
        into = f"{start // longer * longer:011}+{longer}{_PACKED}"
        change = Change([], [Delete(key), Unindex(keys.PERIODS, name)], [])
        if age <= retention:
            if into == name or age < _PACK_AFTER:
                continue
            record, packed = await session.store.read([key, target := keys.counters(into)])
            sums = _amounts(name, record)
            for series in sums.keys() & packed.keys():
                sums[series].update(_unpack(packed[series]))
            change.guards += [Equals(key, field, record.get(field)) for field in {*record, _TAKEN_BACK}]
            change.guards += [Equals(target, series, packed.get(series)) for series in sums]
            if sums:
                fields = {series: json.encode(amounts) for series, amounts in sums.items()}
                change.operations += Put(target, fields), Index(keys.PERIODS, into)
        await session.send_now(change)


def _amounts(name: str, record: dict[str, bytes]) -> dict[str, Counter[str]]:
    if name.endswith(_PACKED):
        return {series: Counter(_unpack(packed)) for series, packed in record.items()}
    found: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for field, value in record.items():
        series, _, metric = field.rpartition("|")
        if series:
            found[series][metric] = int(value)
    return found


def _span(name: str) -> tuple[int, int]:
    start, _, length = name.removesuffix(_PACKED).partition("+")
    return int(start), int(length)
