"""From an expected result in a file to whether an output is right."""

import csv
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    RootModel,
    field_serializer,
    field_validator,
    model_serializer,
    model_validator,
)
from reach_eval import case_files
from reach_eval.cases import Case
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

Euros = Annotated[
    Decimal,
    PlainSerializer(lambda amount: f"{amount} EUR"),
    BeforeValidator(lambda given: given.removesuffix(" EUR") if isinstance(given, str) else given),
]
YesOrNo = Annotated[bool, PlainSerializer(lambda flag: "yes" if flag else "no")]


class Invoice(BaseModel):
    number: int
    due: date = date(2027, 1, 5)
    total: Euros | None = Decimal("12.50")
    parts: list[Euros] = []
    paid: YesOrNo = True
    urgent: bool = False

    @field_serializer("due")
    def write_due(self, due):
        return due.strftime("%d.%m.%Y")

    @field_validator("due", mode="before")
    @classmethod
    def read_due(cls, given):
        return datetime.strptime(given, "%d.%m.%Y").date() if isinstance(given, str) else given


class Price(BaseModel):
    cents: Annotated[int, PlainSerializer(lambda cents: f"{cents / 100:g}")]

    @field_validator("cents", mode="before")
    @classmethod
    def from_euros(cls, given):
        return round(float(given) * 100) if isinstance(given, str) else given


class Verdict(BaseModel):
    urgent: bool
    count: int

    @model_serializer(mode="wrap")
    def without_none(self, write):
        return {name: value for name, value in write(self).items() if value is not None}


class Span(BaseModel):
    start: int = 10
    end: int = Field(ge=0)
    unit: str = "day"

    @field_validator("end")
    @classmethod
    def follows_start(cls, end, info):
        if end <= info.data["start"]:
            raise ValueError("must be after the start")
        return end

    @field_validator("unit")
    @classmethod
    def is_known(cls, unit):
        if unit not in ("day", "week"):
            raise ValueError("is no unit")
        return unit


class SpanWithoutDefault(Span):
    start: int


class File(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str = "a"
    data: bytes


INVOICE = Invoice(number=1, parts=[Decimal(2)])
TAGGED_HI, TAGGED_FF = {"~reach:base64": "aGk="}, {"~reach:base64": "/w=="}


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
        (Span, {"end": 5}, Span(start=1, end=5), Span(start=1, end=6)),
        (list[Span], [{"end": 5}], [Span(start=1, end=5)], [Span(start=1, end=6)]),
        (SpanWithoutDefault, {"end": 5}, SpanWithoutDefault(start=1, end=5), SpanWithoutDefault(start=1, end=6)),
        (Invoice, {"due": "05.01.2027"}, INVOICE, Invoice(number=1, due=date(2027, 5, 1))),
        (Invoice, {"total": "12.50 EUR", "urgent": "No"}, INVOICE, Invoice(number=1, total=1)),
        (Invoice, {"total": 12.5}, INVOICE, Invoice(number=1, total=None)),
        (Invoice, {"total": "12,5"}, INVOICE, Invoice(number=1, total=1)),
        (Invoice, {"parts": ["2 EUR"]}, INVOICE, Invoice(number=1, parts=[3])),
        (Invoice, {"paid": "yes"}, INVOICE, Invoice(number=1, paid=False)),
        (Invoice, {"paid": True}, INVOICE, Invoice(number=1, paid=False)),
        (Invoice, {"paid": "Yes"}, INVOICE, Invoice(number=1, paid=False)),
        (Verdict, {"urgent": "yes", "count": "3"}, Verdict(urgent=True, count=3), Verdict(urgent=True, count=4)),
        (Price, {"cents": "12"}, Price(cents=1200), Price(cents=12)),
        (set[Euros], ["2 EUR", "1 EUR"], {Decimal(1), Decimal(2)}, {Decimal(1), Decimal(3)}),
        (Sequence[bool], ["Yes"], [True], [False]),
        (bytes, TAGGED_FF, b"\xff", b"hi"),
        (list[bytes], ["_w==", TAGGED_HI], [b"\xff", b"hi"], [b"hi", b"\xff"]),
        (set[bytes], ["_w==", TAGGED_HI], {b"\xff", b"hi"}, {b"ho", b"\xff"}),
        (File, {"data": " hi"}, File(data=b" hi"), File(data=b"hi")),
        (File, {"data": TAGGED_FF}, File(data=b"\xff"), File(data=b"hi")),
        (set[File], [{"data": TAGGED_FF}], {File(data=b"\xff")}, {File(data=b"\xfe")}),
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
        (YesOrNo, "TRUE", True, False),
        (bytes, '{"a":1}', b'{"a":1}', b"{}"),
        (str | None, "NULL", None, "NULL"),
        (Ticket | None, "null", None, BUG),
        (str, "null", "null", ""),
        (Any, "TRUE", True, 1),
        (int | str, "3", 3, 4),
        (Literal["bug"], "Bug", "bug", None),
        (Euros, "12.50 EUR", Decimal("12.50"), "1 EUR"),
        (Annotated[float, PlainSerializer(lambda number: round(number, 1))], "1.5", 1.5, 2.5),
        (bytes, "_w==", b"\xff", TAGGED_HI),
        (bytes, "1234", b"1234", TAGGED_HI),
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
        (Span, '{"end": -1}', "greater than or equal to 0"),
        (SpanWithoutDefault, '{"end": 5, "unit": "mile"}', "is no unit"),
        (Invoice, '{"total": "cheap"}', "number"),
        (Invoice, '{"due": "soon"}', "date"),
        (Euros, "cheap", "number"),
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


@pytest.mark.parametrize(
    ("output", "recorded", "result", "changed"),
    [
        (bytes, "_w==", b"\xff", []),
        (bytes, TAGGED_FF, b"\xff", []),
        (bytes, "aGk=", b"aGk=", ["(the output)"]),
        (list[bytes], ["aGk=", "_w=="], [b"hi", b"\xff"], []),
        (list[bytes], ["aGk=", "_w=="], [b"\xff", b"hi"], ["(the output)"]),
        (set[bytes], ["aGk=", "_w==", "YQ=="], {b"a", b"\xff", b"hi"}, []),
        (File, {"name": "a", "data": "hi"}, File(data=b"hi"), []),
        (File, {"name": "b", "data": "hi"}, File(data=b"hi"), ["name"]),
        (File, {"name": "a", "data": TAGGED_FF}, File(data=b"hi"), ["data"]),
        (list[File], [{"name": "a", "data": "hi"}], [File(data=b"hi")], []),
        (list[File], [{"name": "a", "data": "hi", "size": 2}], [File(data=b"hi")], ["(the output)"]),
    ],
)
def test_recorded_bytes_are_compared_whichever_form_they_were_stored_in(tmp_path, output, recorded, result, changed):
    trial = Trial(tmp_path, output)
    case = Case("recorded", '"a"', Outcome(output=recorded))
    assert compare(case, Outcome(output=trial.stored(result)), trial.agent, trial.type).changed == changed
