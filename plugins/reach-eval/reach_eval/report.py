"""What an evaluation found, and the verdict that this can carry. `--json` prints a `Report`."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from reach_eval.paired import Paired, compare
from reach_eval.recording import Outcome

Verdict = Literal["worse", "incomplete", "not judged", "too few cases", "better", "no different", "may be noise"]
_FEWEST_FOR_SAMENESS = 10
_NEGLIGIBLE = 0.1
"""The largest share of the scores' scale, or of the cases failing, that still counts as no different."""


@dataclass(frozen=True, kw_only=True)
class Side:
    """What a case has besides its output. What was not measured is `None`."""

    failure: str | None
    score: float | None
    tokens: int | None
    cost: float | None
    model_time: float | None

    @classmethod
    def of(cls, outcome: Outcome, score: float | None) -> "Side":
        usage = outcome.usage if outcome.usage and not outcome.usage.unmeasured else None
        return cls(
            failure=outcome.failure,
            score=score,
            tokens=usage.tokens if usage else None,
            cost=(usage.cost if usage.tokens else 0) if usage else None,
            model_time=outcome.model_time if outcome.usage else None,
        )


@dataclass(frozen=True, kw_only=True)
class CaseResult:
    case: str
    input: Any
    before: Any
    after: Any
    is_expected: bool
    changed: list[str]
    """The fields in which the two outputs differ."""
    before_run: Side
    after_run: Side | None
    """`None` if the case was stopped before it had an outcome."""
    stopped: str | None = None
    allow: str | None = None

    @property
    def has_got_worse(self) -> bool:
        before, after = self.before_run, self.after_run
        if after and before.score is not None and after.score is not None:
            return after.score < before.score
        return bool(after) and before.failure is None and self.has_other_fate

    @property
    def has_other_fate(self) -> bool:
        """Whether one side failed and the other did not."""
        return self.after_run is not None and (self.before_run.failure is None) != (self.after_run.failure is None)


@dataclass(frozen=True, kw_only=True)
class Stopped:
    reason: str
    allow: str | None
    cases: int


@dataclass(frozen=True, kw_only=True)
class Heading:
    """What was evaluated, and at what price."""

    agent: str
    model: str | None
    judge: str | None
    recorded_versions: dict[str, int]
    passed_over: list[str]
    """Agents that have changed, and came from the recording since they asked no model."""
    spent_tokens: int
    spent_cost: float


@dataclass(frozen=True, kw_only=True)
class Report(Heading):
    verdict: Verdict
    reason: str
    passes: bool
    """What `--fail-if-worse` goes by."""
    compared: int
    changed: int
    changed_fields: dict[str, int]
    measures: dict[str, Paired]
    stopped: list[Stopped]
    cases: list[CaseResult]


class _Finding(NamedTuple):
    verdict: Verdict
    reason: str
    passes: bool


def summarise(heading: Heading, cases: list[CaseResult]) -> Report:
    compared = [case for case in cases if case.stopped is None]
    measures = _measures(compared, is_judged=heading.judge is not None)
    finding = _decide(compared, len(cases) - len(compared), measures, is_judged=heading.judge is not None)
    stops = Counter((case.stopped, case.allow) for case in cases if case.stopped is not None)
    return Report(
        **vars(heading),
        **finding._asdict(),
        compared=len(compared),
        changed=sum(bool(case.changed) for case in compared),
        changed_fields=dict(Counter(field for case in compared for field in case.changed).most_common()),
        measures=measures,
        stopped=[Stopped(reason=reason, allow=allow, cases=count) for (reason, allow), count in stops.most_common()],
        cases=cases,
    )


def _measures(cases: Sequence[CaseResult], *, is_judged: bool) -> dict[str, Paired]:
    def pairs(figure: Callable[[Side], float | None]) -> list[tuple[float, float]]:
        sides = ((figure(case.before_run), figure(case.after_run)) for case in cases if case.after_run)
        return [(before, after) for before, after in sides if before is not None and after is not None]

    # A failure counts as the lowest score. Left out, it would hide the cases that an agent can no longer answer.
    lowest, highest = _scale(cases)
    scores = pairs(lambda side: side.score if side.failure is None else lowest) if is_judged else []
    measures = {
        "score": compare(scores, scale=highest - lowest),
        "failures": compare(pairs(lambda side: float(side.failure is not None)), scale=1),
        "tokens": compare(pairs(lambda side: side.tokens)),
        "cost": compare(pairs(lambda side: side.cost)),
        "model_time": compare(pairs(lambda side: side.model_time)),
    }
    return {name: measure for name, measure in measures.items() if measure}


def _scale(cases: Sequence[CaseResult]) -> tuple[float, float]:
    """The lowest and the highest score, widened to take in zero."""
    scores = [0, *(side.score or 0 for case in cases for side in (case.before_run, case.after_run) if side)]
    return (min(scores), max(scores)) if any(scores) else (0, 1)


def _decide(cases: list[CaseResult], stopped: int, measures: dict[str, Paired], *, is_judged: bool) -> _Finding:
    """The first rule that applies. Tokens, cost and time have no say."""
    score, failures, count = measures.get("score"), measures.get("failures"), len(cases)
    changed = sum(bool(case.changed) for case in cases)
    unexpected = sum(case.is_expected and bool(case.changed or case.has_other_fate) for case in cases)
    if unexpected and not is_judged:
        return _Finding("worse", f"{unexpected:,} of {count:,} cases do not give the expected result.", False)
    if failures and failures.trend == "rose":
        return _Finding("worse", "More cases fail.", False)
    if score and score.trend == "fell":
        return _Finding("worse", "The judge's scores fell.", False)
    if stopped or not failures:  # the cases that stop tend to be those that have changed
        return _Finding("incomplete", f"{stopped:,} of {count + stopped:,} cases were stopped.", False)
    if changed and not is_judged:
        reason = f"{changed:,} of {count:,} outputs changed. To learn if for better or worse, name a --judge."
        return _Finding("not judged", reason, False)

    if score and score.trend == "rose":
        return _Finding("better", "The judge's scores rose.", True)
    has_worse_case = any(case.has_got_worse for case in cases)
    if failures.trend == "fell" and not is_judged:
        return _Finding("better", "Fewer cases fail.", True)
    if count < _FEWEST_FOR_SAMENESS:
        seen = "Some got worse." if has_worse_case else "None got worse."
        return _Finding("too few cases", f"{seen} So few cannot show more than that.", not has_worse_case)
    if not changed and failures.trend == "unchanged":
        return _Finding("no different", f"All {count:,} cases ended as before.", True)
    lowest, highest = _scale(cases)
    margins = [(failures, _NEGLIGIBLE), (score, _NEGLIGIBLE * (highest - lowest))]
    if all(not measure or measure.trend == "unchanged" or measure.is_within(margin) for measure, margin in margins):
        return _Finding("no different", "Scores and failures moved little, or not at all.", True)
    return _Finding("may be noise", "No difference shows, but these cases cannot rule out a large one.", True)
