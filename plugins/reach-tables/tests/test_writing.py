import csv
import json

import openpyxl
import pytest
from reach_tables import write_table

FORMULAS = ["=1+1", "+1", "-1+1", "-E5", "@SUM(A1)", "\t=1", "＝1"]
TEXTS = [
    "-1",
    "-10.50",
    "-1.234,5",
    "中文",
    "007",
    'a;=1,"b"\nc',
    "{=1}",
    "https://example.com",
    "<r><t>a</t></r>",
    "<r>&</r>",
]


def test_in_a_workbook_text_stays_text_and_numbers_stay_numbers(tmp_path):
    write_table(tmp_path / "out.XLSX", ["=text", "number"], ([text, -1.5] for text in FORMULAS + TEXTS))
    sheet = openpyxl.load_workbook(tmp_path / "out.XLSX").active
    assert list(sheet.values) == [("=text", "number"), *((text, -1.5) for text in FORMULAS + TEXTS)]
    assert {(cell.data_type, cell.hyperlink) for cell in sheet["A"]} == {("s", None)}


def test_a_csv_file_opens_in_excel_as_utf8_and_runs_no_formula(tmp_path):
    path = tmp_path / "out.csv"
    write_table(path, ["text", "number"], ([text, -1.5] for text in FORMULAS + TEXTS))
    with path.open(encoding="utf-8", newline="") as file:
        assert file.read(1) == "\ufeff"
        _, *rows = csv.reader(file)
    assert rows == [[f"'{text}", "-1.5"] for text in FORMULAS] + [[text, "-1.5"] for text in TEXTS]


def test_a_table_that_does_not_fit_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.xlsx"
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match="row 2, column 1: a cell holds at most 32,767"):
        write_table(path, ["text"], [["x" * 40_000]])
    assert [(each, each.read_bytes()) for each in tmp_path.iterdir()] == [(path, b"old")]


def test_json_lines_keep_types_and_a_spreadsheet_gets_json_where_it_has_none(tmp_path):
    header, row = ["list", "flag", "id", "text"], [["中"], True, 2**60, "=1"]
    write_table(tmp_path / "out.jsonl", header, [row])
    write_table(tmp_path / "out.xlsx", header, [row])
    assert json.loads((tmp_path / "out.jsonl").read_bytes()) == dict(zip(header, row, strict=True))
    assert list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)[1] == ('["中"]', "true", str(2**60), "=1")
