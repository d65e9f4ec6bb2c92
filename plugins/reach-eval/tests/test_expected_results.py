"""From an expected result in a file to whether an output is right."""

import csv
import json
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, RootModel, model_validator
from reach_eval import case_files
from reach_eval.comparison import compare
from reach_eval.expectations import CannotCompare
from reach_eval.recording import Outcome
from reach_eval.result_types import ResultType

from reach_core import Config, Handoff, UsageError, agent
from reach_core.cli import Intake


class Ticket(BaseModel):
    model_config = ConfigDict(frozen=True)

    label: Literal["bug", "wish"]
    urgent: bool = False
    due: date = date(2027, 1, 31)
    total_amount: Decimal = Field(Decimal("12.50"), alias="totalAmount", ge=0)


class ReadByAlias(BaseModel):
    """It is stored under its alias, which its validator needs."""

    total_amount: Decimal = Field(alias="totalAmount")

    @model_validator(mode="before")
    @classmethod
    def pick(cls, given):
        return {"totalAmount": given["totalAmount"]}


@dataclass
class Note:
    text: str
    on: date


BUG, WISH = Ticket(label="bug"), Ticket(label="wish")
URGENT_BUG = Ticket(label="bug", urgent=True)
Words = Annotated[
    list[str],
    BeforeValidator(lambda given: given.split() if isinstance(given, str) else given),
    PlainSerializer(" ".join),
]


class Trial:
    """An agent with a type of result, and files of cases for it."""

    def __init__(self, folder, output):
        def target(text: str): ...

        target.__annotations__["return"] = output
        self.folder, self.config, self.agent = folder, Config.load(), agent(target)
        self.type = ResultType(self.agent, self.config)

    def read(self, name):
        intake = Intake("target", self.agent, self.agent.input.schema(), self.config.limits)
        return case_files.read(self.folder / name, intake, self.type)

    def lines(self, *expected):
        (self.folder / "cases.jsonl").write_text("\n".join(json.dumps({"input": "a", "expected": e}) for e in expected))
        return self.read("cases.jsonl")

    def cells(self, *expected):
        with (self.folder / "cases.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("input", "expected"), *(("a", cell) for cell in expected)])
        return self.read("cases.csv")

    def stored(self, result):
        return json.loads(self.agent.output.encode(result, "it", self.config.limits))

    def is_right(self, case, result):
        return not compare(case, Outcome(output=self.stored(result)), self.agent, self.type).changed


@pytest.mark.parametrize(
    ("output", "expected", "right", "wrong"),
    [
        (Ticket, {"label": "Bug"}, URGENT_BUG, WISH),
        (Ticket, {"due": "31.01.2027", "urgent": "no"}, BUG, URGENT_BUG),
        (Ticket, {"totalAmount": 12.5}, BUG, Ticket(label="bug", totalAmount=1)),
        (Ticket | None, {"total_amount": "12,5"}, BUG, None),
        (ReadByAlias, {"total_amount": 2}, ReadByAlias(totalAmount="2.0"), ReadByAlias(totalAmount=1)),
        (Ticket | Note, {"on": "31.01.2027"}, Note("a", date(2027, 1, 31)), BUG),
        (list[Ticket], [{"label": "bug"}, {"label": "wish"}], [URGENT_BUG, WISH], [WISH, BUG]),
        (list[Ticket], [{"label": "bug"}], [BUG], [BUG, BUG]),
        (list[Ticket], [{"label": "bug"}, {"label": "bug"}], [BUG, BUG], [BUG]),
        (set[Ticket], [{"label": "bug"}, {"urgent": True}], {BUG, URGENT_BUG}, {WISH, URGENT_BUG}),
        (set[Ticket], [{"label": "bug"}, {"urgent": False}], {BUG, URGENT_BUG}, {URGENT_BUG}),
        (set[Decimal], [2, 1.5], {Decimal("1.50"), Decimal(2)}, {Decimal(1), Decimal(2)}),
        (dict[int, Decimal], {"1": 2}, {1: Decimal("2.0")}, {2: Decimal(2)}),
        (RootModel[list[Decimal]], [1], [Decimal("1.0")], [Decimal(2)]),
        (tuple[bool, time], ["Yes", "09:30"], (True, time(9, 30)), (False, time(9, 30))),
        (list[Any], [True], [True], [1]),
        (dict[str, int], {}, {}, {"a": 1}),
    ],
)
@pytest.mark.parametrize("form", ["lines", "cells"])
def test_a_right_output_passes_and_a_wrong_one_does_not(tmp_path, form, output, expected, right, wrong):
    trial = Trial(tmp_path, output)
    [case] = trial.lines(expected) if form == "lines" else trial.cells(json.dumps(expected))
    assert trial.is_right(case, right)
    assert not trial.is_right(case, wrong)


@pytest.mark.parametrize(
    ("output", "cell", "right", "wrong"),
    [
        (int | None, "null", None, 0),
        (str | None, "NULL", None, "NULL"),
        (Ticket | None, "null", None, BUG),
        (str, "null", "null", ""),
        (Any, "TRUE", True, 1),
        (int | str, "3", 3, 4),
        (Literal["bug"], "Bug", "bug", None),
    ],
)
def test_a_cell_means_the_same_once_it_is_saved(tmp_path, output, cell, right, wrong):
    trial = Trial(tmp_path, output)
    [case] = trial.cells(cell)
    case_files.save(tmp_path / "saved.jsonl", [case])
    for each in case, *trial.read("saved.jsonl"):
        assert trial.is_right(each, right)
        assert compare(
            each, Outcome(output=wrong.model_dump() if wrong is BUG else wrong), trial.agent, trial.type
        ).changed


def test_text_in_json_is_not_a_number(tmp_path):
    trial = Trial(tmp_path, Any)
    assert not trial.is_right(*trial.lines("3"), 3)


@pytest.mark.parametrize(
    ("output", "cell", "cause"),
    [
        (bool, "maybe", "true"),
        (Literal["bug", "wish"], "bugg", '"bug" or "wish"'),
        (time, "teatime", "time"),
        (Decimal, "cheap", "number"),
        (Annotated[int, Field(le=5)], "6", "less than or equal to 5"),
        (str | None, "", "with `null` if it is `None`"),
        (str | None, "None", "could be text or no value"),
        (int, "null", "whole number"),
        (Ticket, '{"lable": "bug"}', "'lable'.*label"),
        (Ticket, "{}", "gives no field"),
        (Ticket, '{"urgent": 1}', "expected.urgent is 1"),
        (Ticket, '{"due": "01/02/2027"}', "more than one date"),
        (Ticket, '{"totalAmount": -1}', "greater than or equal to 0"),
        (Ticket, '{"totalAmount": 1, "total_amount": 2}', "twice"),
        (list[Ticket], '[{"label": "bugg"}]', r"expected\[\].label"),
        (list[int], "[true]", "whole number"),
        (list[str], "7", "a list"),
        (tuple[int, int], "[1]", "too short"),
        (set[int], "[1, 1]", "twice"),
    ],
)
def test_a_value_that_the_result_cannot_have_is_a_bad_row(tmp_path, output, cell, cause):
    with pytest.raises(UsageError, match=f"line 2: .*{cause}"):
        Trial(tmp_path, output).cells(cell)


def test_the_values_of_a_field_show_together_how_dates_are_spelt(tmp_path):
    cases = Trial(tmp_path, Ticket).lines({"due": "01/02/2027"}, {"due": "31/01/2027"})
    assert [case.before.output["due"] for case in cases] == ["2027-02-01", "2027-01-31"]


@pytest.mark.parametrize(
    ("output", "result"),
    [
        (Words, ["a", "b"]),
        (Decimal, Decimal("1.250")),
        (float, float("inf")),
        (bytes, b"\xff"),
        (Ticket, Ticket(label="bug", totalAmount="1.250")),
        (ReadByAlias, ReadByAlias(totalAmount=1)),
    ],
)
def test_a_stored_result_can_be_expected_as_it_is(tmp_path, output, result):
    trial = Trial(tmp_path, output)
    assert trial.is_right(*trial.lines(trial.stored(result)), result)


def test_a_successor_may_give_another_type(tmp_path):
    assert Trial(tmp_path, bool | Handoff).lines("anything")
    declared = Trial(tmp_path, bool | Handoff[Ticket])
    assert [case.before.output for case in declared.lines("yes", {"label": "Bug"})] == [True, {"label": "bug"}]
    with pytest.raises(UsageError, match="item 1"):
        declared.lines("anything")


def test_a_time_without_a_zone_is_not_held_against_one_with_a_zone(tmp_path):
    trial = Trial(tmp_path, datetime)
    with pytest.raises(CannotCompare, match="has no zone"):
        trial.is_right(*trial.cells("2027-01-31 12:00"), datetime(2027, 1, 31, 12, tzinfo=UTC))
