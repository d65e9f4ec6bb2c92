"""From the cases' results to paired figures, and the verdict that these support."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from reach_eval.paired import Paired, compare
from reach_eval.report import CaseResult, Heading, Report, Side, Stopped, Verdict

_FEWEST_FOR_SAMENESS = 10
_NEGLIGIBLE = 0.1
"""The largest share of the scores' scale, or of the cases failing, that still counts as no different."""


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
    unexpected = sum(case.is_expected and bool(case.changed or case.failed_on_one_side) for case in cases)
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
    if unexpected and not any(case.before_run.score or (case.after_run and case.after_run.score) for case in cases):
        reason = "The judge gave 0 to every output and every expected result. Have it score a right one above 0."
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
