"""What a judge gets when a case has an expected result."""

import json

import pytest

APP = """
    from decimal import Decimal
    from typing import Any, Literal
    from pydantic import BaseModel
    from reach_core import agent

    class Ticket(BaseModel):
        label: Literal["bug", "wish"]
        urgent: bool = False
        amount: Decimal = Decimal("12.50")

    @agent
    def triage(text: str) -> Ticket:
        return Ticket(label="wish", urgent=True)

    @agent
    def plain(text: str):
        return {"label": "wish"}

    class Typed(BaseModel):
        output: Ticket
        expected: Ticket

    class Untyped(BaseModel):
        output: Any
        expected: Any

    @agent
    def typed(graded: Typed) -> bool:
        return graded.output == graded.expected

    @agent
    def untyped(graded: Untyped) -> bool:
        return graded.output == graded.expected

    @agent
    def never(output: str) -> bool:
        return False
"""


def judged(lab, agent, judge, expected, **options):
    lab.project.app(APP)
    lab.project.write("cases.jsonl", "\n".join(json.dumps({"input": "a", "expected": each}) for each in expected))
    return lab.evaluate(agent, "--cases", "cases.jsonl", "--judge", judge, "--fail-if-worse", **options)


@pytest.mark.parametrize("judge", ["typed", "untyped"])
def test_a_judge_tells_right_from_wrong_though_only_some_fields_are_expected(lab, judge):
    right, wrong = [{"label": "wish"}, {"amount": 12.5}], [{"label": "bug"}] * 10
    found = judged(lab, "triage", judge, right + wrong, check=1)
    scores = [(case["before_run"]["score"], case["after_run"]["score"]) for case in found["cases"]]
    assert (found["verdict"], scores) == ("worse", [(1, 1)] * 2 + [(1, 0)] * 10)


def test_a_judge_that_gives_nothing_even_to_the_expected_results_lets_nothing_pass(lab):
    assert judged(lab, "triage", "never", [{"label": "bug"}] * 12, check=1)["verdict"] == "not judged"


def test_a_field_that_the_class_of_the_judge_drops_does_not_let_a_wrong_output_pass(lab):
    [case] = judged(lab, "plain", "typed", [{"lable": "bug"}], check=1)["cases"]
    assert case["stopped"].startswith("the result has no field 'lable'")
