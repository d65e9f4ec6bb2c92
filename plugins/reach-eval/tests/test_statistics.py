import random
from math import comb

import pytest
from reach_eval.paired import compare
from reach_eval.report import CaseResult, Heading, Side
from reach_eval.verdicts import summarise


def yes_or_no(fell, rose, count):
    return [(1, 0)] * fell + [(0, 1)] * rose + [(1, 1)] * (count - fell - rose)


def test_yes_or_no_outcomes_have_bonett_and_prices_interval_with_students_t():
    found = compare(yes_or_no(12, 3, 100))
    # Their interval is (4 - 13) / 102 ± 1.96 × 0.03947. Student's t with the sample's variance gives 1.984 × 0.03966.
    assert (found.change, found.low, found.high) == pytest.approx((-0.09, -0.1669, -0.0096), abs=1e-4)


@pytest.mark.parametrize("count", [5, 6, 10, 30])
@pytest.mark.parametrize("flips", [0.1, 0.5, 1])
def test_equals_are_told_apart_at_most_once_in_twenty(count, flips):
    """Exactly, over every outcome in which each pair flips with this chance, either way alike."""
    wrong = 0
    for flipped in range(count + 1):
        chance = comb(count, flipped) * (flips / 2) ** flipped * (1 - flips) ** (count - flipped)
        for fell in range(flipped + 1):
            if compare(yes_or_no(fell, flipped - fell, count)).trend in ("rose", "fell"):
                wrong += chance * comb(flipped, fell)
    assert wrong <= 0.05


def test_the_interval_holds_a_small_shift_that_only_pairing_can_see():
    source = random.Random(1)
    samples = [[(x := source.gauss(50, 20), x + source.gauss(-1, 1)) for _ in range(30)] for _ in range(200)]
    found = [compare(sample) for sample in samples]
    assert sum(each.low <= -1 <= each.high for each in found) >= 0.95 * 200
    assert sum(each.trend == "fell" for each in found) >= 0.9 * 200


def report(scores, stopped=0):
    def case(before, after, stop=None):
        old, new = (
            Side(failure="no" if s is None else None, score=s, tokens=t, cost=None, model_time=t)
            for s, t in ((before, 9), (after, 1))
        )
        changed = ["text"] if before != after else []
        values = {"case": "", "input": None, "before": None, "after": None, "is_expected": False}
        return CaseResult(**values, changed=changed, before_run=old, after_run=new, stopped=stop)

    heading = Heading(
        agent="a",
        model=None,
        judge="j",
        recorded_versions={},
        passed_over=[],
        not_asked_again=[],
        spent_tokens=0,
        spent_cost=0,
    )
    return summarise(heading, [case(*pair) for pair in scores] + [case(None, None, "a step")] * stopped)


@pytest.mark.parametrize(
    ("scores", "stopped", "verdict", "passes"),
    [
        (yes_or_no(0, 0, 3), 0, "too few cases", True),
        (yes_or_no(5, 0, 5), 0, "too few cases", False),
        (yes_or_no(0, 5, 5), 0, "too few cases", True),
        (yes_or_no(6, 0, 6), 0, "worse", False),
        (yes_or_no(0, 0, 10), 0, "no different", True),
        (yes_or_no(3, 1, 12), 0, "may be noise", True),
        (yes_or_no(12, 10, 200), 0, "no different", True),
        (yes_or_no(2, 20, 200), 0, "better", True),
        (yes_or_no(2, 20, 200), 1, "incomplete", False),
        (yes_or_no(20, 2, 200), 1, "worse", False),
        (yes_or_no(3, 0, 17) + [(1, None)] * 3, 0, "worse", False),  # a failure is the lowest score
        ([(None, 0)] * 20, 0, "may be noise", True),  # and rubbish in its place is no better
        ([], 3, "incomplete", False),
    ],
)
def test_a_verdict_is_one_that_the_sample_can_carry_and_speed_has_no_say(scores, stopped, verdict, passes):
    found = report(scores, stopped)
    assert (found.verdict, found.passes) == (verdict, passes)
