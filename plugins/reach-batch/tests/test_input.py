"""From a file's cells to payloads."""

import json
import tempfile
from datetime import date
from typing import Literal

import openpyxl
import pytest
from pydantic import BaseModel, field_validator
from reach_batch.source import Source
from reach_tables import layout_for

from reach_core import Config, InvalidPayload, agent
from reach_core.cli import Intake


class Sale(BaseModel):
    item_id: str
    price: float = 1
    units: int | None = 1
    paid: bool = False
    size: Literal["small", "large"] = "small"
    due: date | None = None
    tags: list[str] = []


@agent
def sell(sale: Sale) -> None: ...


@agent
def shout(word: str) -> None: ...


@agent
def untyped(row): ...


@pytest.fixture
def read(tmp_path):
    def read(content, to=sell, column=None, sheet=None):
        if content is not None:
            (tmp_path / "in").write_bytes(content.encode() if isinstance(content, str) else content)
        intake = Intake(to.name, to, to.input.schema(), Config.load().limits)
        with tempfile.TemporaryFile() as spool:
            source = Source(intake, layout_for(intake.schema, intake.parameter, column), spool)
            source.read(tmp_path / "in", sheet=sheet, encoding=None)
            return [json.loads(bytes(row.payload)) for row in source]

    return read


@pytest.mark.parametrize(
    "content",
    [
        'item_id,price,paid,size,due,tags,note\n007,1234.5,true,large,2027-01-31,"[""a""]",x\n中文,,,,,,\n',
        'Sales\n\nItem ID;PRICE;Paid;Size;Due;Tags\r\n;;\r\n007;1.234,50;YES;Large;31.01.2027;["a"]\r\n中文;;;;;\r\n',
        'Item-Id\tPrice\tPaid\tSize\tDue\tTags\n007\t1,234.50\t1\tLARGE\t31/Jan/27\t["a"]\n中文\t\n'.encode("utf-16"),
        '{"ITEM_ID": "007", "price": 1234.5, "paid": true, "size": "large", "due": "2027/01/31", "tags": ["a"]}\n\n'
        '{"ITEM_ID": "中文", "price": null}',
    ],
)
def test_columns_become_fields_however_the_file_was_saved(read, content):
    first = {"item_id": "007", "price": 1234.5, "paid": True, "size": "large", "due": "2027-01-31", "tags": ["a"]}
    assert read(content) == [first, {"item_id": "中文"}]


@pytest.mark.parametrize(
    ("column", "cells", "values"),
    [
        ("price", ["1.234", "7,5", "−２"], [1234, 7.5, -2]),
        ("price", ["1,234", "7.5"], [1234, 7.5]),
        ("price", ["1.234", "0.125"], [1.234, 0.125]),
        ("units", ["1,000", "1,200"], [1000, 1200]),
        ("due", ["01/02/2027", "31/01/2027"], ["2027-02-01", "2027-01-31"]),
        ("due", ["01/02/27", "01/31/27"], ["2027-01-02", "2027-01-31"]),
    ],
)
def test_the_whole_column_shows_how_its_numbers_or_dates_are_spelt(read, column, cells, values):
    payloads = read(f"item_id;{column}\n" + "".join(f"a;{cell}\n" for cell in cells))
    assert [payload[column] for payload in payloads] == values


def test_a_workbook_gives_text_where_text_is_wanted_and_needs_its_sheet_named(read, tmp_path):
    book = openpyxl.Workbook()
    for sheet, id in (book.active, 1), (book.create_sheet("May"), 2):
        sheet.append(["Item ID", "Units", "Due"])
        sheet.append([id, 3, date(2027, 1, 2)])
    book.save(tmp_path / "in")
    assert read(None, sheet="may") == [{"item_id": "2", "units": 3, "due": "2027-01-02"}]
    with pytest.raises(InvalidPayload, match=r"several tables \(sheet Sheet, sheet May\)"):
        read(None)


def test_json_is_taken_exactly(read):
    assert read('{"item_id": " a\\n", "units": null}') == [{"item_id": " a\n", "units": None}]
    assert read('{"a": "1", "b": [2]}', untyped) == [{"a": "1", "b": [2]}]


def test_text_comes_from_the_named_column_or_the_one_named_like_the_parameter(read):
    assert read("id;Summary\n1;a, b\n2;\n", shout, column="summary") == ["a, b", ""]
    assert read("text,Word\na,12\n", shout) == ["12"]


def test_an_agent_without_a_type_gets_each_row_as_a_dict(read):
    assert read("A title\na;b\n1,5;x\n", untyped) == [{"a": "1,5", "b": "x"}]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,price\n1,2\n", "found no column for item_id"),
        ('{"id": 1}', "found no column for item_id"),
        ("item_id\n", "a header and no rows"),
        ("Item ID,item id\n1,2\n", '2 columns are named "item_id"'),
        (
            "item_id,units\na,1\nb,few\nc,2\nd,2.5\n",
            r"2 rows cannot be used:\n  line 3: .*units.*whole number.*\n  line 5: ",
        ),
        ('item_id,price\na,"1,234"\n', 'line 2: column "price": .1,234. can be read as more than one number'),
        ("item_id;price\na;1.25\nb;7,5\n", "line 3: .* in another way than the numbers above"),
        ("item_id,price\na,NaN\n", "line 2: .* cannot be read as a number"),
        ('{"item_id": "a"}\n{"price": 2}', 'item 2: column "item_id": it is missing'),
        ("item_id,due\na,01/02/2027\n", "line 2: .* more than one date"),
        ("item_id,due\na,March 2027\n", "line 2: .* cannot be read as a date"),
        ("item_id,due\na,86400\n", "line 2: .* cannot be read as a date"),
        ('{"item_id": "a", "due": 86400}', "item 1: .* cannot be read as a date"),
        ('{"item_id": "a", "price": NaN}', "item 1: Out of range"),
    ],
)
def test_what_could_be_misread_is_refused_with_its_place(read, content, cause):
    with pytest.raises(InvalidPayload, match=cause):
        read(content)


def test_a_row_on_which_a_validator_breaks_is_named(read):
    class Place(BaseModel):
        country: str

        @field_validator("country")
        @classmethod
        def in_full(cls, code):
            return {"NO": "Norway"}[code]

    @agent
    def visit(place: Place) -> None: ...

    with pytest.raises(InvalidPayload, match=r"line 3: .*KeyError: 'XX'"):
        read("country\nNO\nXX\n", visit)


def test_a_list_without_a_header_does_not_lose_its_first_line(read):
    with pytest.raises(InvalidPayload, match="needs a header row, and --column"):
        read("apple\npear\n", shout)


@pytest.mark.parametrize(
    ("content", "to", "payloads"),
    [
        ("id;text\n1;fonts, text\n2;b, c\n", shout, ["fonts, text", "b, c"]),
        ('id\ttext\n1\t"Steps:\nInput\nclick"\n2\tb\n', shout, ["Steps:\nInput\nclick", "b"]),
        ('id;note\n1;"Hi\nDear Bo, hello\nBye, Ann"\n', untyped, [{"id": "1", "note": "Hi\nDear Bo, hello\nBye, Ann"}]),
        (
            "id,ok (yes|no)\n1,yes\n2,no\n",
            untyped,
            [{"id": "1", "ok (yes|no)": "yes"}, {"id": "2", "ok (yes|no)": "no"}],
        ),
        ("who,How; why?\nAnn,good\n", untyped, [{"who": "Ann", "How; why?": "good"}]),
        ("who;Price, net\nAnn;1,5\n", untyped, [{"who": "Ann", "Price, net": "1,5"}]),
        (",a,b\n0,1,2\n", untyped, [{"a": "1", "b": "2"}]),
        ("word\nimage\nword\n", shout, ["image", "word"]),
        ('{"turns": [{"a": 1, "b": 2}, {"a": 3}]}', untyped, [{"turns": [{"a": 1, "b": 2}, {"a": 3}]}]),
    ],
)
def test_what_the_cells_hold_does_not_change_which_rows_are_read(read, content, to, payloads):
    assert read(content, to) == payloads


@pytest.mark.parametrize(
    ("content", "to"),
    [
        ("Word,,\nid,word,note\n1,a,b\n", shout),
        ("Word\nid;word\n1;a\n", shout),
        ("Exported,2027-01-04,\nid,title,body\n1,a,b\n", untyped),
    ],
)
def test_a_title_that_looks_like_a_header_is_not_taken_for_it(read, content, to):
    with pytest.raises(InvalidPayload, match="line 1 and line 2 could each be the header"):
        read(content, to)


def test_a_workbook_has_the_same_line_breaks_as_text(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["word"])
    book.active.append(["a_x000D_\nb"])  # as Excel stores a Windows line break
    book.save(tmp_path / "in")
    assert read(None, shout) == ["a\nb"]


@pytest.mark.parametrize("content", ["Details,,Values\nid,title,amount\n1,a,5\n", "id,,amount\n1,a,5\n"])
def test_a_whole_row_does_not_lose_a_column_without_a_name(read, content):
    with pytest.raises(InvalidPayload, match="line 2 has a value in column 2, which has no name"):
        read(content, untyped)


def test_a_formula_that_is_filled_down_in_another_column_makes_no_rows(read, tmp_path):
    book = openpyxl.Workbook()
    for row in (["word", "helper"], ["a", 1], [None, "#N/A"], [None, "=LEN(A4)"]):
        book.active.append(row)
    book.save(tmp_path / "in")
    assert read(None, shout) == ["a"]


def test_an_empty_column_needs_no_name(read):
    assert read("id,,amount,\n1,,5,\n", untyped) == [{"id": "1", "amount": "5"}]
