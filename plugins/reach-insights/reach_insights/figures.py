"""What the core's counters mean. Times are seconds, shares run from 0 to 1, and `None` is "not measured"."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from reach_core.extend import counters
from reach_insights.histogram import Histogram, Percentiles

ANSWERS = ("clean", "repaired", "asked_again")


@dataclass(frozen=True, kw_only=True)
class Calls:
    count: int
    """Completed, failed, in review or discarded there. Not the others that were cancelled, or await approval."""
    completed: int
    failed: int
    in_review: int
    discarded: int
    cancelled: int
    retries: int
    first_attempt: int
    """Completed with no retry, and no operator but for an approval."""
    success_first: float | None
    success_final: float | None
    hop: Percentiles | None
    """From sent to acknowledged, less the time spent on models, children, people and `ctx.sleep`."""
    mean_queue_time: float | None
    mean_own_time: float | None
    mean_model_time: float | None
    mean_tokens: float | None

    @classmethod
    def of(cls, amounts: Counter[str]) -> Calls:
        # Reopening a call subtracts its earlier end. At a window's edge the subtraction can be inside and the end
        # outside, which would leave a negative count.
        completed, failed, in_review, discarded, cancelled = (
            max(0, amounts[name]) for name in ("completed", "failed", "manual_review", "discarded", "cancelled")
        )
        stuck = max(0, in_review - max(0, amounts[counters.AWAITING_APPROVAL]))
        count = completed + failed + stuck + discarded
        first_attempt = min(amounts["first_attempt"], completed)
        hops = Histogram(amounts, "hop")
        return cls(
            count=count,
            completed=completed,
            failed=failed,
            in_review=in_review,
            discarded=discarded,
            cancelled=max(0, cancelled - discarded),
            retries=amounts["retries"],
            first_attempt=first_attempt,
            success_first=share(first_attempt, count),
            success_final=share(completed, count),
            hop=hops.percentiles(),
            mean_queue_time=share(amounts["queue_time"] / 1e6, hops.count),
            mean_own_time=share(amounts["own_time"] / 1e6, hops.count),
            mean_model_time=share(amounts["model_time"] / 1e6, hops.count),
            mean_tokens=share(amounts["call_tokens"], hops.count) if tokens_known(amounts) else None,
        )


@dataclass(frozen=True, kw_only=True)
class Tasks:
    completed: int
    failed: int
    cancelled: int
    latency: Percentiles | None
    """End to end: from submitted to completed or failed."""

    @classmethod
    def of(cls, amounts: Counter[str]) -> Tasks:
        return cls(
            completed=max(0, amounts["tasks:completed"]),
            failed=max(0, amounts["tasks:failed"]),
            cancelled=max(0, amounts["tasks:cancelled"]),
            latency=Histogram(amounts, "task").percentiles(),
        )


@dataclass(frozen=True, kw_only=True)
class Models:
    requests: int
    errors: int
    unusable: int
    """Replies that were turned down."""
    unmeasured: int
    """Requests whose tokens the provider did not report. They are missing from the sums."""
    unpriced: int
    """Requests that are missing from `cost`, errors aside."""
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    cost: float | None
    context: Percentiles | None
    """Input tokens per request."""
    answers: dict[str, int]
    """How many of the accepted ones were "clean", "repaired" and "asked_again"."""
    answer_shares: dict[str, float | None]

    @classmethod
    def of(cls, amounts: Counter[str]) -> Models:
        answers = {name: amounts[f"answers:{name}"] for name in ANSWERS}
        requests, errors, known = amounts["model_requests"], amounts["answers:error"], tokens_known(amounts)
        return cls(
            requests=requests,
            errors=errors,
            unusable=amounts["answers:unusable"],
            unmeasured=amounts["unmeasured"],
            unpriced=max(0, requests - errors - amounts["priced"]),
            input_tokens=amounts["input_tokens"] if known else None,
            output_tokens=amounts["output_tokens"] if known else None,
            cached_tokens=amounts["cached_tokens"] if known else None,
            cost=amounts["cost"] / 1e9 if amounts["priced"] else None,
            context=Histogram(amounts, "context").percentiles(),
            answers=answers,
            answer_shares={name: share(count, sum(answers.values())) for name, count in answers.items()},
        )


def tokens_known(amounts: Counter[str]) -> bool:
    """False only if there were requests, and none of them reported its tokens."""
    return bool(amounts["input_tokens"] or amounts["output_tokens"] or not amounts["unmeasured"])


def share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def total(parts: Iterable[Mapping[str, int]]) -> Counter[str]:
    sums: dict[str, int] = {}  # a plain dict adds three times as fast as `Counter.update`
    for part in parts:
        for name, amount in part.items():
            sums[name] = sums.get(name, 0) + amount
    return Counter(sums)
