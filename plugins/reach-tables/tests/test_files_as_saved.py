"""A file as people save it gives what a clean one gives, or a message that names the cause."""

from datetime import time
from decimal import Decimal
from zipfile import ZipFile

import openpyxl
import pytest
import xlsxwriter
from pydantic import BaseModel, TypeAdapter
from reach_tables import layout_for, read_tables


class Order(BaseModel):
    customer: str
    amount: float = 0
    rate: Decimal = Decimal(0)
    paid: bool = False
    at: time | None = None


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in"


@pytest.fixture
def read(path):
    """Payloads of text, of a workbook's rows, or of what has been written to `path`."""

    def read(content=None, kind=Order):
        if isinstance(content, str):
            path.write_text(content, encoding="utf-8")
        elif content:
            book = openpyxl.Workbook()
            for row in content:
                book.active.append(row)
            book.save(path)
        layout = layout_for(TypeAdapter(kind).json_schema(), None, None)
        [table] = read_tables(path, layout.is_header)
        layout.use_header(table.header)
        rows = [row for row in table.rows if not layout.skips(row)]
        for row in rows:
            layout.study(row)
        return [layout.payload(row) for row in rows]

    return read


@pytest.mark.parametrize(
    ("content", "amount"),
    [
        ("customer,amount\nAnn,1.250\nBob,980\n", 1.25),
        ('customer,amount,note\nAnn,1.250,"1,2"\nBob,980,"no, see 1,2"\n', 1.25),
        ("customer\tamount\nAnn\t1.250\n", 1.25),
        ("customer;amount\nAnn;0.125\n", 0.125),
        ("customer;amount;rate\nAnn;1.250;0.5\n", 1.25),
        ("customer;amount;tax\nAnn;1.250;237,50\nBob;980;n/a\n", 1250),
        ("customer;amount;tax\nAnn;1,250;237,50 €\n", 1.25),
    ],
)
def test_the_file_settles_a_number_that_its_column_leaves_open(read, content, amount):
    assert read(content)[0]["amount"] == amount


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("customer;rate\nAnn;1.250\n", "semicolons"),
        ("customer;amount;chapter\nAnn;1.250;2.1\n", "semicolons"),
        ('customer,amount,tax\nAnn,1.250,"237,50"\n', "column 3 has decimal commas"),
        ("customer;amount;tax;rate\nAnn;1.250;237,50;0.5\n", "column 3 has decimal commas"),
        ("customer\tamount\tdue\nAnn\t1.250\t31.01.2027\n", "dates like"),
    ],
)
def test_a_number_that_the_file_puts_in_doubt_is_refused(read, content, cause):
    with pytest.raises(ValueError, match=f"{cause}.*write it as 1250 or as 1.2500"):
        read(content)


def test_a_workbooks_cells_are_read_as_they_show(read):
    rows = [["customer", "paid"], [True, 1], [False, 0]]
    assert repr(read(rows)) == repr([{"customer": "TRUE", "paid": True}, {"customer": "FALSE", "paid": False}])


@pytest.mark.parametrize(
    ("cell", "read_as"),
    [
        ("9:30", "09:30:00"),
        ("5:20 PM", "17:20:00"),
        ("12:05:07 a.m.", "00:05:07"),
        ("5pm", "17:00:00"),
        ("下午5:20", "17:20:00"),
        ("09:30:00Z", "09:30:00Z"),
        (time(9, 30), "09:30:00"),
    ],
)
def test_a_time_is_read_as_people_type_it(read, cell, read_as):
    assert read([["customer", "at"], ["Ann", cell]])[0]["at"] == read_as


@pytest.mark.parametrize("cell", ["9", "930", "25:00", "17:20 AM", "9:30 CST", 0.5])
def test_what_is_no_time_is_refused(read, cell):
    with pytest.raises(ValueError, match="cannot be read as a time"):
        read([["customer", "at"], ["Ann", cell]])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (["Bob", "#N/A"], 'column "amount": a cell holds the error #N/A'),
        (["#REF!", 2], 'column "customer": a cell holds the error #REF!'),
        (["Bob", "=1+1"], 'column "amount": a formula was saved without its result'),
        (["=A2", "=B2"], 'column "customer": a formula was saved without its result'),
        ([None, "#N/A"], 'column "amount": a cell holds the error #N/A'),
        (['=HYPERLINK("https://example.com",B2)', 2], "without its result"),
        (['=HYPERLINK(C2,"a")&IF(B2,"b")', 2], "without its result"),
        (['="a"&"b"', 2], "without its result"),
        (["=-B2", 2], "without its result"),
    ],
)
def test_a_workbooks_errors_and_formulas_without_a_result_are_refused(read, row, cause):
    with pytest.raises(ValueError, match=cause):
        read([["customer", "amount", "note"], ["Ann", 1], row])


def test_errors_and_formulas_do_no_harm_in_other_columns(read):
    assert read([["customer", "a", "b"], ["Ann", "#N/A", "=1+1"]]) == [{"customer": "Ann"}]


@pytest.mark.parametrize(
    ("customer", "link"),
    [
        ('=HYPERLINK("https://example.com/{n}","Ann {n}")', '=HYPERLINK("https://example.com/{n}/edit","Open")'),
        ('="Ann {n}"', '=HYPERLINK("https://example.com/"&A{n},"Open")'),
    ],
)
def test_a_row_of_links_and_evident_text_is_data(read, customer, link):
    rows = [[customer.format(n=n), link.format(n=n)] for n in (2, 3)]
    assert read([["customer", "link"], *rows]) == [{"customer": "Ann 2"}, {"customer": "Ann 3"}]


@pytest.mark.parametrize("helper", ["#N/A", "=A2", '=HYPERLINK("https://example.com/"&A2,"Open")'])
def test_a_formula_that_is_filled_down_in_another_column_makes_no_rows(read, helper):
    rows = [["customer", "amount", "helper"], ["Ann", 101, helper], ["Bob", 20, helper]]
    filled_down = [[], [None, None, helper], [None, None, helper]]
    assert read(rows + filled_down) == read(rows)
    with pytest.raises(ValueError, match="row 4 looks like a total"):
        read([*rows, [None, 121, helper], *filled_down])


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ("=== Steps ===\nOpen <it>", "=== Steps ===\nOpen <it>"),
        ("=> see above", "=> see above"),
        ("= Steps =", "= Steps ="),
        ('=HYPERLINK("https://example.com/?a=1,2","KEY-1")', "KEY-1"),
        ('=hyperlink("https://example.com/" & B2; "27"" screen")', '27" screen'),
        ('=HYPERLINK("https://example.com/7", 7)', "7"),
        ('=HYPERLINK("https://example.com")', "https://example.com"),
        ('="007"', "007"),
    ],
)
def test_a_formula_without_a_result_is_read_if_its_text_is_plain_to_see(read, cell, text):
    assert read([["customer"], [cell]]) == [{"customer": text}]


def write_formula(path, *result):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["customer", "amount"])
        sheet.write(1, 0, "Ann")
        sheet.write_formula(1, 1, "=1+1", None, *result)


def test_the_zero_that_stands_in_for_a_result_is_refused(read, path):
    write_formula(path)
    with pytest.raises(ValueError, match="without its result"):
        read()


@pytest.mark.parametrize(
    ("cell", "payload"),
    [
        ('<c r="B2"><f>1+1</f><v>2</v></c>', {"amount": 2}),
        ('<c r="B2"><f>1-1</f><v>0</v></c>', {"amount": 0}),
        ('<c r="B2" t="str"><f>""</f><v></v></c>', {}),
    ],
)
def test_results_as_excel_saves_them_need_no_second_reading(read, path, monkeypatch, cell, payload):
    write_formula(path)
    with ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    with ZipFile(path, "w") as archive:
        for name, xml in parts.items():
            calculated = xml.replace('<c r="B2"><f>1+1</f><v>0</v></c>', cell)
            archive.writestr(name, calculated.replace('fullCalcOnLoad="1"', ""))
    monkeypatch.delattr(openpyxl, "load_workbook")
    assert read() == [{"customer": "Ann", **payload}]


@pytest.mark.parametrize(
    ("content", "kind", "cause"),
    [
        ("Customer:,All\n\ncustomer,amount\nAnn,1\n", Order, "line 1 and line 3 .* caption"),
        ([["Customer:", "All"], [], ["customer", "amount"], ["Ann", 1]], Order, "row 1 and Sheet row 3"),
        ("Customer,All\ncustomer,amount\nAnn,1\n", Order, "line 2 names more of the fields"),
        ("Exported:,today\nRows:,1\nname,amount\nAnn,10\n", dict, "line 1 and line 3 .* caption"),
        ("Exported,2027-01-05\nname,amount\nAnn,10\n", dict, "holds a date or a number"),
        ("Report,2026\nname,amount\nAnn,10\n", dict, "holds a date or a number"),
        ("Report,Sales\n\nname,amount\nAnn,10\n", dict, "an empty row is above the second"),
        ("Report,Sales\n\nname,amount\nAnn,10\nBob,n/a\nCy,\n", dict, "an empty row is above the second"),
        ("Text,Export\n\ntext,language\nHello,en\n", str, "an empty row is above the second"),
        ("Report,Sales\nBy,Ann\n\nname,amount\nAnn,10\n", dict, "line 1 and line 4"),
        ("Orders, January\nname;amount\nAnn;10,5\n", dict, "line 1 is separated by ',' and the table .* by ';'"),
    ],
)
def test_a_title_as_wide_as_the_table_is_not_its_header(read, content, kind, cause):
    with pytest.raises(ValueError, match=cause):
        read(content, kind)


ORDERS = "customer,amount,due\nAnn,10,2027-01-31\nBob,20.5,2027-01-31\n"
MORE_ORDERS = ORDERS + "Cy,1,2027-01-31\n" * 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (ORDERS + "Total,30.5,\n", "line 4 looks like a total"),
        (ORDERS + "合计,30.50,\n", "line 4 looks like a total"),
        (ORDERS + "North Total,30.5,\nCy,1,2027-01-31\n", "line 4 looks like a total"),
        (ORDERS + ",30.5,\n", "line 4 looks like a total"),
        (ORDERS + "Grand total,30.5,\n", "line 4 looks like a total"),
        (ORDERS + "Total 2027,30.5,\n", "line 4 looks like a total"),
        (ORDERS + "Total,30.5,EUR\n", "line 4 looks like a total"),
        (ORDERS + "Total due,30.50,EUR\n", "line 4 looks like a total"),
        (ORDERS + "Sous-total,30.5,\nCy,1,2027-01-31\n", "line 4 looks like a total"),
        (ORDERS + ",,\nAll of them,30.5,\n", "line 5 looks like a total"),
        (MORE_ORDERS + "Total sales,33.5,\n", "line 7 looks like a total"),
        (MORE_ORDERS + ",,\nAll of them,33.5,\n", "line 8 looks like a total"),
        (ORDERS + ",,\nTotal,99,\n", "an empty row sets it apart"),
        (ORDERS + "Total,2,\n", "counts the rows"),
        ("customer,amount\nTotal,3\nAnn,1\nBob,2\n", "line 2 .* the rows below it"),
        ("customer;amount\nAnn;1.000,50\nBob;2\nSumme;1.002,50\n", "line 4 looks like a total"),
        ("id,customer\n1,Ann\n2,Bob\nTotal,\n", "in a column of numbers"),
        ([["customer", "amount"], ["Ann", 0.1], ["Bob", 0.2], ["Total", 0.3]], "row 4 looks like a total"),
        ("January,\nid,customer\n1,Ann\nFebruary,\nid,customer\n2,Bob\n", "line 4 looks like a title"),
        (ORDERS + "\nExported today\n", "line 5: .* delete it if it is a title or a footer"),
        (ORDERS + ",,\nExported today,,\nBy Ann,,\n", "line 5 looks like a footer"),
        ('id\tcustomer\n1\t"Broken\n2\tfine\n3\tmine is 27"\n', "line 2: a quotation mark joins lines"),
        ('id\tcustomer\nOPS-9\t"Broken\nOPS-4\tmine is 27"\n', "line 2: a quotation mark joins lines"),
        ('id\tcustomer\n109\t"Broken\n104\tmine is 27"\n', "line 2: a quotation mark joins lines"),
        ('title\tcustomer\nScreen\t"Broken\nMonitor\tmine is 27"\n', "line 2: a quotation mark joins lines"),
        ('no\tcustomer\n1.\t"Broken\n2.\tmine is 27"\n', "line 2: a quotation mark joins lines"),
        ("customer,share\nAnn,0.33\nBob,0.33\nCy,0.33\nTotal,1.00\n", "line 5 looks like a total"),
        ('id,customer\n1,"Broken\n2,fine\n3,mine is 27"\n', "line 2: a quotation mark joins lines"),
    ],
)
def test_rows_that_are_no_data_are_refused_with_the_cause(read, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        (ORDERS + "Total,45,2027-01-31\n", 3),
        (ORDERS + "Total,45,\n", 3),
        (ORDERS + "Total Energies,30.5,2027-01-31\n", 3),
        (ORDERS + "Cy,30.5,\n", 3),
        (ORDERS + "Cy,,\n", 3),
        (ORDERS + "\nCy,1,2027-01-31\n", 3),
        ("customer,amount\nTotal,5\n", 1),
        ("id,name\n1,a\n2,b\n\n3,Total\n", 3),
        ("name,city\n\nAnn,Paris\n\nBob,Rome\n\nCy,\n", 3),
        ("name,city\nAnn,Paris\n\nBob,Rome\nCy,Oslo\n", 3),
        ("name,amount\n\nAnn,1\nBob,2\n", 2),
        ("Name:,City:\nAnn,Paris\nBob,Rome\n", 2),
        ("country,2020\nChile,1\nPeru,n/a\nFiji,2\n", 3),
        ('id,text\n1,"Hello\nBob, bye"\n', 1),
        ('id\ttext\n1\t"Error\n\tat main"\n', 1),
        ('title\tbody\nCrash\t"It fails on\nOS:\tLinux"\n', 1),
        ('title\tbody\nCrash\t"Steps\n1\tOpen\n2\tSave"\n', 1),
        ('title\tbody\nCrash\t"Steps\n1.\tOpen\n2.\tSave"\n', 1),
        ('title\tbody\nShop\t"To buy\n•\tmilk\n•\teggs"\n', 1),
        ("metric,value\nprecision,0.00123\nrecall,0.00241\nsum of squares,0.00912\nbias,0.5\n", 4),
        ("sku,name,count\nA,Bolt,1\nB,Nut,2\n,Washer,3\n", 3),
        ("team,title,body,points\n" + "A,t,b,1\n" * 5 + ",Crash,On start,5\n", 6),
        ("name,count\nBolt,1\nNut,2\n\nWasher,3\n", 3),
        ("name,city,count\nAnn,Paris,1\nBob,Rome,2\n\nTotal,Oslo,7\n", 3),
        (MORE_ORDERS + "\nDee,33.5,2027-01-31\n", 6),
        ("title,body,points\na,b,1\nc,d,2\nTotal is wrong,,3\n", 3),
        ("title,points\nFix sum,3\na,1\nb,2\n", 3),
        ("title,points\na,1\nb,2\nWrong total,3\nc,1\n", 4),
        ("id,points\n" + "".join(f"TOTAL-{n},1\n" for n in range(5)) + "TOTAL-5,5\n", 6),
        ("customer,amount\nAnn,1000\nBob,2000\nTotal Energies,3000\n", 3),
        ("name,city\n\nAnn,Paris\nBob,Rome\n", 2),
        ("name,age,city\n\nAnn,,Paris\nBob,30,Rome\n", 2),
        ("name,amount\n\nAnn,n/a\nBob,2\n", 2),
        ("country,2026\nChile,high\nPeru,low\n", 2),
        ("country,2026\nChile,n/a\nPeru,2\n", 2),
        ("name,2027-01-05\nAnn,present\nBob,absent\n", 2),
    ],
)
def test_ordinary_rows_are_not_mistaken_for_those(read, content, rows):
    assert len(read(content, dict)) == rows
