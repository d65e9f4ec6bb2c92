import json

from reach_eval.differences import are_equal_as_typed

from reach_core import agent
from tests.support.model_server import ModelServer, Reply

APP = """
    from prompts import SYSTEM
    from pydantic import BaseModel
    from reach_core import Context, agent

    class Answer(BaseModel):
        text: str
        length: int

    @agent
    async def answer(ctx: Context, question: str) -> Answer:
        return Answer(text=await ctx.complete(SYSTEM, question), length=len(question))

    class Graded(BaseModel):
        output: Answer

    @agent
    async def judge(ctx: Context, graded: Graded) -> float:
        return float(await ctx.complete("Judge.", graded.output.text))
"""
QUESTIONS = [f"question {n}" for n in range(12)]


def recorded(lab, server, questions=QUESTIONS, **model):
    lab.project.write("prompts.py", 'SYSTEM = "Be good."')
    lab.app(APP, server, **model)
    lab.record("answer", questions)


def test_a_rubbish_prompt_is_worse_and_an_unchanged_one_no_different(lab, echo):
    recorded(lab, echo)
    same = lab.evaluate("answer", "--judge", "judge", "--since", "1d", "--fail-if-worse")
    assert (same["verdict"], same["compared"], same["changed"]) == ("no different", 12, 0)
    assert same["measures"]["score"]["low"] < 0 < same["measures"]["score"]["high"]

    lab.edit("Be good.", "Rubbish. Say it.", "prompts.py")
    worse = lab.evaluate("answer", "--judge", "judge", "--fail-if-worse", check=1)
    assert (worse["verdict"], worse["changed_fields"]) == ("worse", {"text": 12})
    score, tokens = worse["measures"]["score"], worse["measures"]["tokens"]
    assert (score["before"], score["after"], tokens["before"], tokens["after"]) == (1, 0, 15, 15) and score["high"] < 0
    case = next(case for case in worse["cases"] if case["input"] == "question 3")
    assert (case["before"]["text"], case["after"]["text"]) == ("about question 3", "rubbish")

    unjudged = lab.project.run("eval", "answer", "--sample", 5, "--fail-if-worse", check=1)
    assert unjudged.stdout.startswith("answer: not judged. 5 of 5 outputs changed.") and unjudged.stderr == ""


def test_another_model_is_tried_and_the_judge_keeps_its_own(lab, echo):
    recorded(lab, echo)
    with ModelServer(lambda request: Reply("rubbish", usage=(3, 1))) as other:
        lab.project.configure(models={"default": echo.settings(), "cheap": other.settings()})
        found = lab.evaluate("answer", "--model", "cheap", "--judge", "judge")
        assert {request.system for request in other.requests} == {"Be good."}
    assert (found["verdict"], found["measures"]["tokens"]["change"]) == ("worse", -11)
    assert found["measures"]["tokens"]["trend"] == "fell"


def test_one_cap_holds_over_all_cases_and_the_judge(lab, echo):
    recorded(lab, echo, prices={"input": 1000, "output": 1000})  # so that a request costs 0.015
    sent = len(echo.requests)
    found = lab.evaluate("answer", "--judge", "judge", "--max-cost", 0.1, "--fail-if-worse", check=1)
    assert len(echo.requests) - sent == 7
    assert (found["verdict"], found["spent_cost"]) == ("incomplete", 0.105)
    assert all("max_cost = 0.1" in stop["reason"] for stop in found["stopped"])


def test_a_table_gives_expected_results_and_a_bad_row_is_named(lab, echo):
    lab.app(
        """
        from pydantic import BaseModel
        from reach_core import agent

        class Sum(BaseModel):
            first: int
            second: int = 0

        @agent
        def add(numbers: Sum) -> dict[str, int]:
            return {"total": numbers.first + numbers.second, "other": 1}
        """,
        echo,
    )
    lab.project.write("cases.csv", 'My cases\nFirst;Second;Expected\n1;2;{"total": 3}\n\n5;;{"total": 6}\n')
    found = lab.evaluate("add", "--cases", "cases.csv", "--fail-if-worse", check=1)
    assert (found["verdict"], [case["changed"] for case in found["cases"]]) == ("worse", [[], ["total"]])
    lab.project.write("cases.jsonl", "\n".join(json.dumps({"input": {"first": n}, "expected": {}}) for n in (1, "x")))
    assert "cases.jsonl, item 2: " in lab.project.run("eval", "add", "--cases", "cases.jsonl", check=2).stderr


def test_a_judge_gets_a_whole_output_though_only_one_field_is_expected(lab, echo):
    lab.project.write("prompts.py", 'SYSTEM = "Rubbish."')
    lab.app(APP, echo)
    lab.project.write("cases.jsonl", '{"input": "a", "expected": {"text": "about a"}}')
    shown = lab.project.run("eval", "answer", "--cases", "cases.jsonl", "--judge", "judge").stdout
    assert shown.startswith("answer: too few cases. Some got worse.") and "Look first at: item 1." in shown


def test_a_set_in_another_order_is_no_change():
    @agent
    def tags() -> set[str]: ...

    assert are_equal_as_typed(tags, ["a", "b"], ["b", "a"]) and not are_equal_as_typed(tags, ["a"], ["b"])


INVOICES = """
    from datetime import UTC, datetime
    from decimal import Decimal
    from pydantic import BaseModel
    from reach_core import agent

    class Line(BaseModel):
        price: Decimal

    class Invoice(BaseModel):
        number: str = "12.50"
        sent: datetime = datetime(2027, 1, 31, 10, tzinfo=UTC)
        tags: set[int] = {1, 2}
        lines: list[Line] = [Line(price=Decimal("12.50"))]

    @agent
    def invoice(text: str) -> Invoice:
        return Invoice()

    class Graded(BaseModel):
        output: Invoice

    @agent
    def judge(graded: Graded) -> bool:
        return True
"""


def expecting(lab, server, *results):
    lab.app(INVOICES, server)
    lab.project.write("cases.jsonl", "\n".join(json.dumps({"input": "a", "expected": each}) for each in results))


def test_an_expected_value_may_be_spelt_in_another_way_than_the_output(lab, echo):
    right = {"sent": "2027-01-31T11:00:00+01:00", "tags": [2, 1], "lines": [{"price": 12.5}]}
    wrong = {"number": "12.5", "sent": "2027-01-31T11:00:00Z", "tags": [1], "lines": [{"price": 12.05}]}
    expecting(lab, echo, right, wrong)
    found = lab.evaluate("invoice", "--cases", "cases.jsonl")
    assert [case["changed"] for case in found["cases"]] == [[], ["number", "sent", "tags", "lines"]]


def test_a_misspelt_expected_field_is_named_before_anything_runs(lab, echo):
    expecting(lab, echo, {"number": "7"}, {"Number": "7"})
    refusal = lab.project.run("eval", "invoice", "--cases", "cases.jsonl", "--judge", "judge", check=2).stderr
    assert "item 2: expected has the field 'Number', which the agent's result lacks" in refusal
