import json
from datetime import UTC, datetime

import openpyxl
import pytest
from babel.dates import format_datetime
from reach_agent_inspection.reading import read_tickets
from reach_agent_inspection.settings import InspectionSettings
from reach_agent_inspection.tickets import Ticket
from reach_tables.months import LANGUAGES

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
        f"```csv\n{CLEAN}```\n",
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
    with pytest.raises(ValueError, match="found no body column") as refusal:
        read('[{"title": "t", "notes": "password: hunter2"}]', "tickets.json")
    assert "hunter2" not in str(refusal.value)


def test_json_needs_neither_a_body_nor_a_ticket(read):
    assert read('[{"title": "t"}]') == [Ticket(title="t")]
    assert read("[]") == []


ISSUES = [
    {"id": 900 + n, "number": n, "title": "t", "body": None, "created_at": f"2027-01-0{n}T09:00:00Z", "labels": [{}]}
    for n in (2, 1)
]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(ISSUES, indent=2),
        json.dumps(ISSUES).replace("created_at", "createdAt").encode("utf-16"),
        json.dumps(ISSUES[:1]) + json.dumps(ISSUES[1:]),
        json.dumps([ISSUES[:1], ISSUES[1:]]),
        json.dumps({"total_count": 2, "items": ISSUES}),
        "\n".join(map(json.dumps, ISSUES)),
    ],
)
def test_githubs_json_is_read_in_each_form(read, content):
    assert read(content, "input") == [Ticket(id=str(n), title="t", created=datetime(2027, 1, n, 9)) for n in (2, 1)]


@pytest.mark.parametrize(
    "header",
    [
        "Clé de ticket,Résumé,Description,Création",
        "Vorgangsschlüssel,Zusammenfassung,Beschreibung,Erstellt",
        "Ключ проблемы,Тема,Описание,Создано",
        "課題キー,要約,説明,作成日",
        "A name that nobody knows,요약,설명,생성일",
        "Bug编号,Bug标题,重现步骤,创建日期",
        "ID,Title,Repro Steps,ReportedDate",
        "ID,标题,详细描述,创建时间",
        "Issue ID,Title,Description,Created At (UTC)",
        "iid,title,description,created_at",
    ],
)
def test_headers_are_known_as_trackers_write_them(read, header):
    assert read(f"{header},\nOPS-1,t,b,2027-01-04,") == [Ticket(id="OPS-1", title="t", body="b", created="2027-01-04")]


def test_jiras_excel_export_is_html(read):
    page = """<html><head><style>td {}</style></head><body>
    <table><tr><td colspan="4">Displaying <b>1</b> issues</td></tr></table>
    <table id="issuetable"><thead><tr><th> Key </th><th>Summary</th><th>Description</th><th>Created</th></tr></thead>
    <tbody><tr><td><a href="x">OPS-2</a></td>
      <td><p><span class="parentIssue">OPS-1</span>
          Tom &amp;   Jerry</p></td>
      <td>one<br/>
          <br/>two<table><tr><td>a</td><td>b</td></tr></table><pre>c\nd</pre></td>
      <td> 04/Jan/27 2:43 PM </td></tr>
    <tr><td colspan="4">Generated at Mon Jan 04 by Ann using Jira 9.4.0#940000-sha1:abc.</td></tr></tbody></table>"""
    assert read(page, "Jira.xls") == [
        Ticket(id="OPS-2", title="Tom & Jerry", body="one\n\ntwo\na\nb\nc\nd", created="2027-01-04T14:43")
    ]


def test_merged_cells_in_html_shift_no_column(read):
    page = "<table><tr><th>team<th>title<th>body<tr><td rowspan=2>x<td>a<td>b<tr><td>c<td>d</table>"
    assert read(page) == [Ticket(title="a", body="b"), Ticket(title="c", body="d")]


@pytest.mark.parametrize(
    ("title", "encoding"),
    [
        ("导出报表在第二页停止", "gbk"),
        ("导出报表在第二页停止", "utf-16"),
        ("Größe ändern schlägt fehl", "cp1252"),
        ("It’s broken", "cp1252"),
        ("撤蠢夺淀 Ã©", "utf-8"),
    ],
)
def test_the_encoding_needs_no_setting(read, title, encoding):
    assert read(f"title,body\r\n{title},b\r\n".encode(encoding))[0].title == title


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_one_accent_at_the_end_of_a_long_file_is_read_rightly(read, encoding):
    content = "title,body\n" + f"t,{'plain words ' * 100}\n" * 1000 + "Müller,b"
    assert read(content.encode(encoding))[-1].title == "Müller"


@pytest.mark.parametrize("language", LANGUAGES)
def test_every_month_is_read_in_each_of_jiras_languages(read, language):
    moments = [datetime(2026, month, 3, 2 * month - 1, 10, tzinfo=UTC) for month in range(1, 13)]
    cells = [format_datetime(moment, "dd/MMM/yy h:mm a", locale=language) for moment in moments]
    assert [ticket.created for ticket in read(dated(*cells))] == moments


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
        "30/sep/21 5:20 p. m.",
        "30/сен/21 17:20",
        "30/Sep./21 5:20 nachm.",
        "30 de septiembre de 2021 17:20",
        "2021. 9. 30. 오후 5:20",
        "Sep 30, 2021 5:20 PM",
        "30.09.2021 17:20",
        "30. 9. 2021 17:20",
        "Thu Sep 30 17:20:00 CST 2021",
        "9/30/2021 17:20",
        "44469.72222222",
        "1633022400000",
    ],
)
def test_dates_are_read_in_the_usual_spellings(read, date):
    assert read(dated(date))[0].created == datetime(2021, 9, 30, 17, 20, tzinfo=UTC)


def test_the_column_or_a_setting_settles_day_and_month(read):
    assert read(dated("04/01/27", "28/12/26"))[0].created.year == 2027
    assert read(dated("04/01/2027", "05/01/2027"))[0].created.month == 1
    assert read(dated("01/02/2027", "02/01/2027", "13/01/2027"))[0].created.month == 2
    assert read(dated("01/02/2027", "02/01/2027", "01/13/2027"))[0].created.month == 1
    assert [each.created.month for each in read(dated("01/02/2027", "2027-01-02"), day_first=True)] == [2, 1]


def test_a_date_column_can_be_ignored(read):
    assert read(dated("last week"), columns={"created": ""})[0].created is None
    assert len(read("title,body,Due\nt,b,2027-01-04\nu,b,2027-01-05", columns={"created": ""})) == 2


def test_versions_and_numbers_are_not_taken_for_dates(read):
    assert len(read("title,body,version,votes\nt,b,2.9.10,45000\nu,b,3.1.12,45001")) == 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "the file is empty"),
        ("a,b", "no title column .* and no body column"),
        ("title;notes\nt;n\n", r"found no body column .*\[inspection.columns\]"),
        ("title,body".encode("utf-16-le"), "cannot be read as utf-8 .* encoding ="),
        ('[{"title": "t",', "line 1, column 16: this is not valid JSON"),
        ("title,body,Raised\nt,b,03/févr./26\nu,b,01/févr./26", "no created column, but 'Raised' holds dates"),
        (dated("03/jui/26"), "cannot read '03/jui/26' as a date"),
        ('title,body\nt,"open\nu,b\n', "line 2: a quotation mark is not closed"),
        ("title,body\nt,one, two\n", "line 2: the header has 2 cells and this row has 3"),
        ("title,body\nt,one\ntwo\n", "line 3: the header has 2 cells and this row has 1"),
        (CLEAN + "2,other,text\n", "line 4 and line 5 hold different tickets with the same id, '2'"),
        (dated("26/02/04", "26/01/28"), "line 2: '26/02/04' may begin with the year"),
        (dated("Dec 30", "Jan 4"), "line 2: cannot read 'Dec 30' as a date"),
        (dated("1. 2. 2027", "2. 1. 2027"), "may be day first or month first"),
        (dated("2027-01-01", "soon"), "line 3: cannot read 'soon' as a date"),
        (dated("01/02/2027", "02/01/2027"), "line 2: '01/02/2027' may be day first or month first"),
    ],
)
def test_a_file_that_could_be_misread_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content)


def test_a_workbooks_error_is_refused_only_in_a_column_that_is_read(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "tickets.xlsx"
    book.active.append(["title", "body", "votes"])
    book.active.append(["t", "b", "#N/A"])
    book.save(path)
    assert read_tickets(path, InspectionSettings()) == [Ticket(title="t", body="b")]
    book.active.append(["u", "#NAME?", 1])
    book.save(path)
    with pytest.raises(ValueError, match='row 3: column "body": a cell holds the error #NAME'):
        read_tickets(path, InspectionSettings())


def test_jiras_footer_may_stand_apart_but_no_other_may(read):
    assert read(CLEAN + ",,\nGenerated by Ann using Jira 9.4.0#940000,,\n") == TICKETS
    with pytest.raises(ValueError, match="looks like a footer"):
        read(CLEAN + ",,\nGenerated by Ann,,\n")


@pytest.mark.parametrize("padding", ["", ",,"])
@pytest.mark.parametrize("gap", ["", "\n"])
@pytest.mark.parametrize("header", ["id,title,body\n", "\ufeffid,title,body\n", ""])
def test_joined_exports_may_each_have_jiras_footer(read, padding, gap, header):
    footer = f"{gap}Generated at Mon Jan 04 by Ann using Jira 9.4.0#940000-sha1:abc.{padding}\n"
    assert read(f"{CLEAN}{footer}{header}3,t,b\n{footer}") == [*TICKETS, Ticket(id="3", title="t", body="b")]


def test_a_title_that_names_jiras_version_is_no_footer(read):
    assert len(read("title,body\nCrash on Jira 9.4.0#940000,\nt,b\n")) == 2


@pytest.mark.parametrize("last", [",Crash,On start,3", "\nOPS-3,Crash,On start,3", ",Total is wrong,,3", "TOTAL-3,,,3"])
def test_a_ticket_is_no_total_because_its_points_add_up(read, last):
    assert len(read(f"id,title,body,points\nOPS-1,t,b,1\nOPS-2,u,b,2\n{last}\n")) == 3


def save_workbook(path, *rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("helper", ["#N/A", "=LEN(B2)"])
def test_a_formula_that_is_filled_down_below_the_tickets_makes_none(tmp_path, helper):
    rows = [["Ref no", "title", "body", "helper"], ["OPS-1", "t", "b", helper], *[[None, None, None, helper]] * 5]
    path = save_workbook(tmp_path / "tickets.xlsx", *rows)
    assert read_tickets(path, InspectionSettings(), most=1) == [Ticket(id="OPS-1", title="t", body="b")]


def test_a_scripts_links_and_headings_are_read_but_not_its_formulas(tmp_path):
    rows = [["key", "title", "body"], ['=HYPERLINK("https://example.com/1","KEY-1")', "t", "=== Steps ===\nOpen"]]
    path = save_workbook(tmp_path / "tickets.xlsx", *rows)
    assert read_tickets(path, InspectionSettings()) == [Ticket(id="KEY-1", title="t", body="=== Steps ===\nOpen")]
    save_workbook(path, *rows, [None, "=B2", "=C2"])
    with pytest.raises(ValueError, match='row 3: column "title": a formula was saved without its result'):
        read_tickets(path, InspectionSettings())


def test_a_damaged_workbook_is_refused(read):
    with pytest.raises(ValueError, match="cannot be read as a workbook"):
        read(b"PK\x03\x04 cut short", "tickets.xlsx")
