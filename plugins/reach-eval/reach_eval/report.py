"""What an evaluation found. `--json` prints a `Report`."""

from dataclasses import dataclass
from typing import Any, Literal

from reach_eval.paired import Paired
from reach_eval.recording import Outcome

Verdict = Literal["worse", "incomplete", "not judged", "too few cases", "better", "no different", "may be noise"]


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
        return bool(after) and before.failure is None and self.failed_on_one_side

    @property
    def is_notable(self) -> bool:
        return bool(self.changed) or self.failed_on_one_side or self.stopped is not None

    @property
    def failed_on_one_side(self) -> bool:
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
    not_asked_again: list[str]
    """Agents that asked a model, and came from the recording since their version is the same."""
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

    @property
    def notable_cases(self) -> list[CaseResult]:
        """Those that got worse come first, and stopped ones last."""
        notable = (case for case in self.cases if case.is_notable)
        return sorted(notable, key=lambda case: (not case.has_got_worse, case.stopped is not None))
