from datetime import UTC, datetime

import openpyxl
import pytest
from reach_agent_inspection.reading import read_tickets
from reach_agent_inspection.settings import InspectionSettings
from reach_agent_inspection.tickets import Ticket

CLEAN = 'id,title,body\n1,Login fails,"a; b, ""c""\nd"\n2,登录失败,正文\n'
TICKETS = [Ticket(id="1", title="Login fails", body='a; b, "c"\nd'), Ticket(id="2", title="登录失败", body="正文")]


@pytest.fixture
def read(tmp_path):
    def read(content, name="tickets.csv", **settings):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_tickets(path, InspectionSettings(**settings))

    return read


def dated(*dates):
    return "title;body;created\n" + "".join(f"t;b;{date}\n" for date in dates)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        'Export of "open" tickets, January\n\n' + CLEAN + ",,\n   \n",
        CLEAN + CLEAN,
        CLEAN.replace("id,title,body", " Issue ID ,SUMMARY,Description:"),
        CLEAN.replace("id,title,body", "工单编号,标题,问题描述"),
        'sep=;\nid;title;body;\n1.0; Login\xa0fails; "a; b, ""c""\nd";\n2.0;登录失败;正文;\n',
        'Description\tSummary\tIssue id\tIssue key\n"a; b, ""c""\nd"\tLogin fails\t901\t1\n正文\t登录失败\t902\t2',
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, content):
    assert read(content) == TICKETS


def test_json_holds_tickets_as_the_agent_takes_them(read):
    assert read('[{"id": 2, "title": "登录失败", "body": "正文"}]', "tickets.JSON") == TICKETS[1:]


def test_json_of_another_shape_is_refused_without_being_quoted(read):
    with pytest.raises(ValueError, match=r"^0\.description: .* expected a list of") as refusal:
        read('[{"title": "t", "description": "password: hunter2"}]', "tickets.json")
    assert "hunter2" not in str(refusal.value)


def test_every_visible_sheet_with_a_header_is_read(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on this export"])
    for number, state in enumerate(["visible", "hidden", "visible"], 1):
        sheet = book.create_sheet()
        sheet.sheet_state = state
        for row in (
            ["January"],
            [],
            ["编号", "标题", "描述", "创建时间"],
            [number, "t", None, datetime(2027, 1, number, 9)],
        ):
            sheet.append(row)
    book.save(tmp_path / "tickets.XLSX")
    assert read_tickets(tmp_path / "tickets.XLSX", InspectionSettings()) == [
        Ticket(id=str(day), title="t", created=datetime(2027, 1, day, 9)) for day in (1, 3)
    ]


def test_settings_name_unusual_columns_and_encodings(read):
    content = CLEAN.replace("id,title,body", "Ref,Headline,Story").encode("gb18030")
    assert read(content, encoding="gb18030", columns={"id": "ref", "title": "Headline", "body": "Story"}) == TICKETS


def test_a_cell_may_be_as_long_as_a_pasted_log(read):
    assert len(read("title,body\nt," + "x" * 500_000)[0].body) == 500_000


@pytest.mark.parametrize(
    "date",
    [
        "2021-09-30 17:20",
        "2021-10-01T01:20:00+08:00",
        "30/Sep/21 5:20 PM",
        "30/九月/21 5:20 下午",
        "2021年9月30日 下午5:20",
        "30.09.2021 17:20",
        "9/30/2021 17:20",
        "44469.72222222",
        "1633022400000",
    ],
)
def test_dates_are_read_in_the_usual_spellings(read, date):
    assert read(dated(date))[0].created == datetime(2021, 9, 30, 17, 20, tzinfo=UTC)


def test_the_column_or_a_setting_settles_day_and_month(read):
    assert read(dated("04/01/2027", "05/01/2027"))[0].created.month == 1
    assert read(dated("01/02/2027", "02/01/2027", "13/01/2027"))[0].created.month == 2
    assert read(dated("01/02/2027", "02/01/2027", "01/13/2027"))[0].created.month == 1
    assert [each.created.month for each in read(dated("01/02/2027", "2027-01-02"), day_first=True)] == [2, 1]


def test_a_date_column_can_be_ignored(read):
    assert read(dated("last week"), columns={"created": ""})[0].created is None


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no title column .* and no body column"),
        ("title;notes\nt;n\n", r"found no body column .*\[inspection.columns\]"),
        (CLEAN.encode("gb18030"), "cannot be read as utf-8 .* encoding ="),
        ('title,body\nt,"open\nu,b\n', "line 2: a quotation mark is not closed"),
        ("title,body\nt,one, two\n", "line 2: the header has 2 cells and this row has 3"),
        ("title,body\nt,one\ntwo\n", "line 3: the header has 2 cells and this row has 1"),
        (CLEAN + "2,other,text\n", "line 4 and line 5 hold different tickets with the same id, '2'"),
        (dated("2027-01-01", "soon"), "line 3: cannot read 'soon' as a date"),
        (dated("01/02/2027", "02/01/2027"), "line 2: '01/02/2027' may be day first or month first"),
    ],
)
def test_a_file_that_could_be_misread_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content)


def test_a_damaged_workbook_is_refused(read):
    with pytest.raises(ValueError, match="cannot be read as a workbook"):
        read(CLEAN, "tickets.xlsx")
