"""Statistics, as counters that ride along in the commits they describe. reach-insights reads them.

There is one record a minute. Its fields are `AGENT|VERSION|LANE|CALLED|METRIC`. Times are in microseconds and costs in
billionths. A histogram is a set of metrics such as `hop:97`, one for each `bucket`.
"""

from functools import lru_cache
from math import log2
from string import ascii_lowercase

from reach_core.calls.connection import Connection
from reach_core.protocol import keys
from reach_core.protocol.codes import Code
from reach_core.protocol.records import Call, ModelAttempt
from reach_core.protocol.states import State
from reach_core.storage import Add, Change, Delete, Index, Unindex

MINUTE = 60
BUCKETS_PER_DOUBLING = 8
TAKEN_BACK = "taken_back"
"""Counts the corrections to a past minute, so that whoever merges that minute into a longer period notices them."""
AWAITING_APPROVAL = "awaiting_approval"
"""Counts those of the calls in review that have not gone wrong, but wait to be allowed to start."""


def count(call: Call, at: float, amounts: dict[str, int]) -> tuple[Add, Index]:
    key, listing = _minute(int(at) // MINUTE)
    fields = _fields(call.agent, call.version, call.lane, call.called)
    return Add(key, {fields[metric]: n for metric, n in amounts.items()}), listing


class _Fields(dict[str, str]):
    """The field of each metric in one series. Every hop needs half a dozen, so each is put together only once."""

    def __init__(self, *series: str) -> None:
        self._prefix = "|".join(series)

    def __missing__(self, metric: str) -> str:
        field = self[metric] = f"{self._prefix}|{metric}"
        return field


_fields = lru_cache(maxsize=1024)(_Fields)


def take_back(call: Call, at: float, metric: str) -> tuple[Add, Index]:
    """Undo a count in the minute that it was made in."""
    add, listing = count(call, at, {metric: -1})
    add.amounts[TAKEN_BACK] = 1
    return add, listing


@lru_cache(maxsize=2)
def _minute(number: int) -> tuple[str, Index]:
    period = f"{number * MINUTE:011}+{MINUTE}"
    return keys.counters(period), Index(keys.PERIODS, period)


def of_review(call: Call) -> dict[str, int]:
    amounts = {State.MANUAL_REVIEW: 1, "reviews": 1, "retries": call.new_retries}
    if call.history[-1].code == Code.APPROVAL:
        amounts[AWAITING_APPROVAL] = 1
    return amounts


def of_ending(call: Call) -> dict[str, int]:
    """A call ended. Reopening it takes back its count by state, and leaves the rest."""
    amounts: dict[str, int] = {call.state: 1}
    if call.attempts > call.counted_attempts:
        amounts["retries"] = call.new_retries
    if call.state is State.CANCELLED:
        if call.history[-1].code == Code.DISCARDED:
            amounts["discarded"] = 1
        return amounts
    amounts[f"hop:{bucket(call.hop_time)}"] = 1
    amounts["queue_time"] = int(call.queue_time * 1e6)
    amounts["own_time"] = int(call.own_time * 1e6)
    if call.attempts == 1 and call.state is State.COMPLETED and not _was_helped(call):
        amounts["first_attempt"] = 1
    if tokens := call.usage.tokens:
        amounts |= {"call_tokens": tokens, "call_kilotokens_squared": round(tokens * tokens / 1000)}
    return amounts


def _was_helped(call: Call) -> bool:
    """Whether an operator has done more than approve it as it was."""
    approvals = call.edition and sum(move.code == Code.APPROVED for move in call.history)
    return bool(call.edition > approvals or call.edits or call.history[-1].by)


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
    if attempt.outcome not in ("error", "recorded", "probe"):
        amounts[f"model:{bucket(attempt.duration)}"] = 1
    if usage.input_tokens:
        amounts[f"context:{bucket(usage.input_tokens / 1e6)}"] = 1
    if usage.cost is not None:
        amounts |= {"priced": 1, "cost": round(usage.cost * 1e9)}
    return amounts


def bucket(seconds: float) -> int:
    return round(log2(max(seconds * 1e6, 1)) * BUCKETS_PER_DOUBLING)


async def forget_old_periods(connection: Connection, retention: float) -> None:
    """Delete the statistics that are past the retention."""
    cutoff = connection.now() - retention
    for name in await connection.members(keys.PERIODS, before=f"{int(max(0, cutoff)):011}"):
        start, length = span(name)
        if start + length < cutoff:
            await connection.send_now(Change([], [Delete(keys.counters(name)), Unindex(keys.PERIODS, name)], []))


def span(period: str) -> tuple[int, int]:
    """The start and length of a period, whose name is `START+LENGTH` and perhaps a letter."""
    start, _, length = period.partition("+")
    return int(start), int(length.rstrip(ascii_lowercase))
