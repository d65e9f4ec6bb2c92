"""Reads the counters that the core writes, and keeps them few.

The core writes one record a minute. As those age, they are folded into hours and then days, so a month is a few hundred
records however many calls it had.
"""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from msgspec import json

from reach_core import Reach
from reach_core.extend import Host, counters, every, keys
from reach_core.storage import Change, Delete, Equals, Index, Put, Unindex

MINUTE, HOUR, DAY = counters.MINUTE, 3600, 86_400
_FOLD = {MINUTE: (HOUR, 2 * HOUR), HOUR: (DAY, 3 * DAY)}  # length: (folded into, once this old)
_PACK_AFTER = 30
_PACKED = "p"
"""Ends the name of a period that holds one field per series, not one per counter, and so reads ten times as fast."""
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


def bucket_value(number: int) -> float:
    """The middle of a histogram's bucket, within 4.5% of all it holds: microseconds, or tokens for `context`."""
    return float(2 ** (number / counters.BUCKETS_PER_DOUBLING))


async def read_periods(reach: Reach, since: float = 0) -> list[Period]:
    """Return the periods that end after `since`, oldest first. A minute can come in two parts."""
    host = Host(reach)
    names = [name for name in await host.members(keys.PERIODS) if sum(counters.span(name)) > since]
    records = await host.store.read([*map(keys.counters, names)])
    series = cache(lambda key: Series(*key.split("|")))
    return [
        Period(*counters.span(name), {series(key): amounts for key, amounts in _amounts(name, record).items()})
        for name, record in zip(names, records, strict=True)
    ]


@asynccontextmanager
async def keep_folding(reach: Reach) -> AsyncIterator[None]:
    host = Host(reach)
    async with host.running(partial(every, _PACK_AFTER, partial(fold_periods, host), lambda: host.is_leader)):
        yield


async def fold_periods(host: Host) -> None:
    """Pack the minutes that are over, and fold old periods into longer ones."""
    for name in await host.members(keys.PERIODS):
        start, length = counters.span(name)
        age, longer = host.now() - start - length, length
        while longer in _FOLD and age >= _FOLD[longer][1]:
            longer = _FOLD[longer][0]
        into = f"{start // longer * longer:011}+{longer}{_PACKED}"
        if into != name and age >= _PACK_AFTER:
            await _merge(host, name, into)


async def _merge(host: Host, name: str, into: str) -> None:
    """Refused, and left for the next time, if either record changes meanwhile."""
    key, target = keys.counters(name), keys.counters(into)
    record, packed = await host.store.read([key, target])
    sums = _amounts(name, record)
    for series in sums.keys() & packed.keys():
        sums[series].update(_unpack(packed[series]))
    change = Change([], [Delete(key), Unindex(keys.PERIODS, name)], [])
    change.guards += [Equals(key, field, record.get(field)) for field in {*record, counters.TAKEN_BACK}]
    change.guards += [Equals(target, series, packed.get(series)) for series in sums]
    if sums:
        fields = {series: json.encode(amounts) for series, amounts in sums.items()}
        change.operations += Put(target, fields), Index(keys.PERIODS, into)
    await host.apply(change)


def _amounts(name: str, record: dict[str, bytes]) -> dict[str, Counter[str]]:
    if name.endswith(_PACKED):
        return {series: Counter(_unpack(packed)) for series, packed in record.items()}
    found: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for field, value in record.items():
        series, _, metric = field.rpartition("|")
        if series:
            found[series][metric] = int(value)
    return found
