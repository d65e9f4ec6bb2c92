"""From a table's cells to cases."""

from datetime import date
from pathlib import Path
from typing import Literal

import openpyxl
import pytest
from pydantic import BaseModel, field_validator
from reach_eval import case_files
from reach_eval.result_types import ResultType

from reach_core import Config, UsageError, agent
from reach_core.cli import Intake


class Place(BaseModel):
    country: str

    @field_validator("country")
    @classmethod
    def in_full(cls, code):
        return {"NO": "Norway"}[code]


@pytest.fixture
def read(tmp_path):
    def read(content, output, takes=Place):
        target = agent(lambda place: None, name="target", input=takes, output=output)
        path = content if isinstance(content, Path) else tmp_path / "cases.csv"
        if path is not content:
            path.write_text(content)
        intake = Intake(target.name, target, target.input.schema(), Config.load().limits)
        return case_files.read(path, intake, ResultType(target, Config.load()))

    return read


@pytest.mark.parametrize(
    ("output", "cell", "result"),
    [
        (float, "1,5", 1.5),
        (int, "1 200", 1200),
        (bool, "Yes", True),
        (Literal["bug", "wish"], "Bug", "bug"),
        (date, "31.01.2027", "2027-01-31"),
        (str, "007", "007"),
    ],
)
def test_an_expected_cell_is_read_by_the_type_of_the_result(read, output, cell, result):
    [case] = read(f"Country;Expected\nNO;{cell}\n", output)
    assert case.before.output == result


@pytest.mark.parametrize(
    ("row", "cause"), [("NO;Norway", 'column "Expected": it is not JSON'), ("XX;{}", "KeyError: 'XX'")]
)
def test_a_row_that_could_never_pass_is_named(read, row, cause):
    with pytest.raises(UsageError, match=f"line 2: .*{cause}"):
        read(f"Country;Expected\n{row}\n", Place)


def test_an_agent_that_takes_a_dict_gets_every_column_but_the_expected_one(read):
    [case] = read("city,Expected,country\nOslo,yes,NO\n", bool, takes=dict)
    assert (case.input, case.before.output) == ('{"city":"Oslo","country":"NO"}', True)


def test_a_formula_that_is_filled_down_in_another_column_makes_no_cases(read, tmp_path):
    book = openpyxl.Workbook()
    for row in (["country", "expected", "helper"], ["NO", "yes", 1], [None, None, "#N/A"]):
        book.active.append(row)
    book.save(tmp_path / "cases.xlsx")
    assert [case.before.output for case in read(tmp_path / "cases.xlsx", bool)] == [True]
