import asyncio
import json
import random
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import openpyxl
import pytest
from reach_agent_inspection import history_file, history_pages
from reach_agent_inspection.history import History
from reach_agent_inspection.tickets import Ticket
from reach_agent_inspection.wording import Wording

from reach_core import CallFailed, Config, Failure, Reach
from reach_core.testing import Sandbox
from tests.support.project import until

SAMPLE = Path(__file__).parents[1] / "sample" / "tickets.csv"
EXPORT = {"title": "Invoice export times out", "body": "Exporting 500 invoices to PDF ends in a 504 after a minute."}
THEME = {"title": "Add a dark theme to reports", "body": "Analysts who work at night have asked for darker colours."}


async def inspect(project, tickets):
    async with project.open("inspect") as reach:
        return await reach.run(reach.installed["inspect"], tickets)


async def remembered(project, *ids):
    async with project.open() as reach:
        return await History(Path("history.db"), reach).recall(list(ids))


def write_history_file(path, tickets):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE tickets (place INTEGER PRIMARY KEY, id TEXT UNIQUE, title TEXT, body TEXT)")
        database.executemany("INSERT INTO tickets (id, title, body) VALUES (:id, :title, :body)", tickets)


def similar(report):
    return {each.id: [found.similar_to for found in each.findings.get("similar", [])] for each in report.tickets}


def test_the_sample_sets_off_every_check_in_both_languages(project):
    report = project.json("run", "inspect", "--file", SAMPLE)
    assert {ticket["id"]: list(ticket["findings"]) for ticket in report["tickets"] if ticket["findings"]} == {
        "DEMO-2": ["title"],
        "DEMO-3": ["body"],
        "DEMO-4": ["sensitive"],
        "DEMO-5": ["similar"],
        "DEMO-8": ["title", "body"],
        "DEMO-9": ["sensitive"],
        "DEMO-10": ["similar"],
    }
    assert report["summary"] == {"passed": 4, "flagged": 7, "unchecked": 0}


def test_the_terminal_report_says_what_and_where(sqlite_project):
    text = sqlite_project.run("run", "inspect", "--file", SAMPLE).stdout
    assert text.startswith("DEMO-4  Nightly backup cannot reach the staging database\n  sensitive  password in line 2")
    assert text.endswith("11 tickets: 4 passed, 7 flagged, 0 unchecked\n")
    assert "Tr0ub4dor" not in text


def test_the_columns_that_were_used_and_those_that_are_missing_are_named(sqlite_project):
    done = sqlite_project.run("run", "inspect", "--file", sqlite_project.write("t.csv", "Subject,Details\na,b"))
    assert 'no id column, title from "Subject", body from "Details", no created column.' in done.stderr
    assert "No id on 1 of 1" in done.stdout
    assert "No date on 1 of 1: such tickets go by the order in which they were given." in done.stdout


def test_an_unreadable_file_is_a_usage_error(sqlite_project):
    done = sqlite_project.run("run", "inspect", "--file", sqlite_project.write("t.csv", "title,x\na,b"), check=2)
    assert "no body column" in done.stderr


def test_building_the_agents_imports_no_heavy_library():
    code = (
        "import sys, reach_core, reach_agent_inspection.plugin as plugin; plugin.reach_agents(reach_core.Config());"
        "print({'numpy', 'sklearn', 'dateutil', 'python_calamine', 'daachorse', 'babel', 'chardet'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


async def test_no_tickets_give_an_empty_report(sqlite_project):
    assert str(await inspect(sqlite_project, [])).endswith("0 tickets: 0 passed, 0 flagged, 0 unchecked")


async def test_a_long_report_is_cut_short_only_on_the_terminal(sqlite_project):
    report = await inspect(sqlite_project, [{"title": "Two\nlines"}] * 150)
    assert [ticket.id for ticket in report.tickets] == [f"#{number}" for number in range(1, 151)]
    assert str(report).startswith("#1  Two lines\n")
    assert "… and 110 more; --json" in str(report)


async def test_more_tickets_than_fit_a_report_are_refused_before_any_check(sqlite_project):
    sqlite_project.configure(limits={"payload_bytes": 6400})
    with pytest.raises(CallFailed, match=r"11 tickets are more than the 10 .* limits\.payload_bytes"):
        await inspect(sqlite_project, [{"title": "t"}] * 11)


def test_a_file_with_too_many_rows_is_refused_without_being_read_to_its_end(sqlite_project):
    sqlite_project.configure(limits={"payload_bytes": 6400})
    path = sqlite_project.write("t.csv", "title,body\n" + "t,b\n" * 20 + 'never,"reached')
    assert "more than the 10 tickets" in sqlite_project.run("run", "inspect", "--file", path, check=2).stderr


async def test_a_secret_is_hidden_wherever_it_recurs(sqlite_project):
    sqlite_project.configure(inspection={"history": "history.db"})
    tickets = [
        {"id": "1", "title": "Login with Xy7-secret fails"},
        {"id": "2", "title": "密码是Xy7-secret", "body": "password: Xy7-secret-too"},
    ]
    report = await inspect(sqlite_project, tickets)
    assert [ticket.title for ticket in report.tickets] == ["Login with [hidden] fails", "密码是[hidden]"]
    assert "Xy7" not in report.model_dump_json()
    assert [(ticket.title, ticket.body) for ticket in await remembered(sqlite_project, "1", "2")] == [
        ("Login with [hidden] fails", ""),
        ("密码是[hidden]", "password: [hidden]"),
    ]


async def test_an_ordinary_word_is_hidden_only_in_the_ticket_whose_password_it_is(sqlite_project):
    sqlite_project.configure(inspection={"history": "history.db"})
    tickets = [
        {"id": "1", "title": "Users cannot rename files", "body": "Try ftp://ann:user@host. I typed user twice."},
        {"id": "2", "title": "Show the user name in the menu", "body": "A user asked."},
        {"id": "3", "title": "Login with password: admin fails"},
        {"id": "4", "title": "The tomcat server will not start", "body": "password=tomcat"},
    ]
    titles = [tickets[0]["title"], tickets[1]["title"], "Login with password: [hidden] fails", "[hidden]"]
    assert [ticket.title for ticket in (await inspect(sqlite_project, tickets)).tickets] == titles
    assert [ticket.body for ticket in await remembered(sqlite_project, "1", "2")] == [
        "Try ftp://ann:[hidden]@host. I typed [hidden] twice.",
        "A user asked.",
    ]


async def test_every_ticket_has_its_nearest_and_only_a_near_copy_is_called_the_same(sqlite_project):
    reworded = {"title": "Invoice export times out at night", "body": "Exporting invoices to PDF takes a minute."}
    distant = {"title": "Add a dark theme to reports", "body": "Analysts at night want darker colours, in the PDF too."}
    report = await inspect(sqlite_project, [EXPORT, EXPORT, reworded, distant, EXPORT])
    assert [[each.id for each in ticket.nearest] for ticket in report.tickets] == [
        [],
        ["#1"],
        ["#1", "#2"],
        ["#3", "#1", "#2"],
        ["#1", "#2", "#3"],
    ]
    flags = [[each.rule for each in ticket.findings.get("similar", [])] for ticket in report.tickets]
    assert flags == [[], ["similar"], ["related", "related"], [], ["similar", "similar", "related"]]
    assert "nearly the same as #1 (1.00)" in str(report)


def test_the_report_is_exported_with_a_row_for_each_ticket(sqlite_project):
    sqlite_project.configure(inspection={"export": "reports/{task}.xlsx"})
    report = sqlite_project.json("run", "inspect", "--file", SAMPLE)
    [path] = (sqlite_project.folder / "reports").iterdir()
    assert "{" not in path.name
    header, *rows = openpyxl.load_workbook(path).active.values
    sheet = {row[0]: dict(zip(header, row, strict=True)) for row in rows}
    assert list(sheet) == [ticket["id"] for ticket in report["tickets"]]
    assert sheet["DEMO-4"]["sensitive check"] == "password in line 2 of the body"
    last, nearest = sheet["DEMO-10"], report["tickets"][9]["nearest"][0]
    assert (last["title"], last["status"], last["body check"]) == ("安卓扫码登录之后出现白屏", "flagged", "passed")
    assert (last["nearest 1"], last["score 1"]) == ("DEMO-7", nearest["score"])


async def test_a_title_cannot_steer_the_terminal(sqlite_project):
    assert "\x1b" not in str(await inspect(sqlite_project, [{"title": "\x1b[2J gone"}]))


async def test_history_finds_earlier_days_and_never_changes_a_report(project):
    project.configure(inspection={"history": "state/history.db"})
    monday, tuesday = [{"id": "B", **EXPORT}], [{"id": "A", **EXPORT}, {"id": "C", **THEME}]
    first, second = await inspect(project, monday), await inspect(project, tuesday)
    assert similar(first) == {"B": []}
    assert similar(second) == {"A": ["B"], "C": []}
    await inspect(project, [{"id": "D", **THEME}])
    assert await inspect(project, tuesday) == second
    assert await inspect(project, monday) == first


async def test_an_edited_ticket_replaces_its_old_text_in_the_history(sqlite_project):
    sqlite_project.configure(inspection={"history": "history.db"})
    await inspect(sqlite_project, [{"id": "A", **EXPORT}])
    await inspect(sqlite_project, [{"id": "A", **THEME}])
    report = await inspect(sqlite_project, [{"id": "B", **EXPORT}, {"id": "C", **THEME}])
    assert similar(report) == {"B": [], "C": ["A"]}


async def test_machines_with_only_the_store_in_common_agree(project):
    project.configure(inspection={"history": "history.db"})
    await inspect(project, [{"id": "A", **EXPORT}])
    elsewhere = project.write("elsewhere/reach.toml", (project.folder / "reach.toml").read_text())
    storage = project.settings["storage"].replace(".reach", str(project.folder / ".reach"))
    async with Reach(["inspect"], config=Config.load(elsewhere, storage=storage)) as reach:
        assert similar(await reach.run(reach.installed["inspect"], [{"id": "B", **EXPORT}])) == {"B": ["A"]}
    assert not list(project.folder.rglob("history.db"))


async def test_inspections_at_once_end_as_if_they_had_run_in_turn(project, monkeypatch):
    monkeypatch.setattr(history_pages, "PAGE", 2)
    async with project.open() as one, project.open() as two, project.open() as three:
        histories = {name: History(Path("h"), reach) for name, reach in zip("ABC", (one, two, three), strict=True)}
        seen = await asyncio.gather(
            *(
                history.remember([Ticket(id=f"{name}{number}", **EXPORT) for number in range(3)], name)
                for name, history in histories.items()
            )
        )
    first, second, third = sorted(map(list, seen), key=len)
    assert (first, second, len(set(third))) == (third[:3], third[:6], 9)


async def test_a_late_retry_sees_its_own_text_and_does_not_undo_an_edit(project):
    old, new = Ticket(id="A", **EXPORT), Ticket(id="A", **THEME)
    async with project.open() as reach:
        history = History(Path("h"), reach)
        first = await history.remember([old], "task 1")
        edited = await history.remember([new], "task 2")
        assert await history.remember([old], "task 1") == first != edited
        assert await history.recall(["A"]) == [new]
        assert (await history.remember([Ticket(id="B", **EXPORT)], "task 3"))["A"] == edited["A"]


async def test_a_replay_after_a_crash_gives_the_same_report():
    async with Sandbox("inspect", replay=True, inspection={"history": "tickets"}) as box:
        await box.run("inspect", [{"id": "A", **EXPORT}])
        box.crash("inspect.similar")
        task = await box.submit(box.installed["inspect"], [{"id": "B", **EXPORT}, {"id": "C", **THEME}])
        assert similar(await task.result()) == {"B": ["A"], "C": []}
        [search] = [call for call in (await task.trace()).calls if call.agent == "inspect.similar"]
    assert [move.state for move in search.history].count("processing") == 2


async def test_a_history_file_is_taken_over_whole_and_counts_as_earlier(project, monkeypatch):
    monkeypatch.setattr(history_file, "AT_ONCE", 2)
    monkeypatch.setattr(history_pages, "PAGE", 2)
    project.configure(inspection={"history": "history.db"})
    await inspect(project, [{"id": "new", **EXPORT}, {"id": "edited", **THEME}])  # on a machine without the file
    long = {"id": "lease", "title": "打印机无法连接", "body": "很长。" * 2000}
    old = [{"id": "Z", **EXPORT}, {"id": "edited", "title": "Draft", "body": ""}, long, {"id": "Y", **EXPORT}]
    path = project.folder / "history.db"
    write_history_file(path, old)
    before = path.read_bytes()

    assert similar(await inspect(project, [old[0], old[3]])) == {"Z": [], "Y": ["Z"]}
    assert path.read_bytes() == before
    path.unlink()
    report = await inspect(project, [{"id": "B", **EXPORT}, {"id": "C", **THEME}, long | {"id": "D"}])
    assert similar(report) == {"B": ["Z", "Y", "new"], "C": ["edited"], "D": ["lease"]}
    assert await remembered(project, "lease", "edited") == [Ticket(**long), Ticket(id="edited", **THEME)]


async def test_secrets_in_a_history_file_do_not_enter_the_store(sqlite_project):
    rules = {"patterns": {"staff number": r"staff (\d+)"}}
    sqlite_project.configure(inspection={"history": "history.db", "sensitive": rules})
    old = {"id": "A", "title": "Login fails", "body": "curl -u ann:letmein x, staff 4711, password=[hidden]"}
    write_history_file(sqlite_project.folder / "history.db", [old])
    await inspect(sqlite_project, [{"id": "B", **THEME}])
    [kept] = await remembered(sqlite_project, "A")
    assert kept.body == "curl -u ann:[hidden] x, staff [hidden], password=[hidden]"


async def test_remembered_tickets_are_not_split_into_terms_again(sqlite_project, monkeypatch):
    sqlite_project.configure(inspection={"history": "history.db"})
    write_history_file(sqlite_project.folder / "history.db", [{"id": "A", **EXPORT}])
    await inspect(sqlite_project, [{"id": "B", **THEME}])
    split, original = [], Wording.of
    monkeypatch.setattr(Wording, "of", lambda ticket: split.append(ticket.id) or original(ticket))
    assert similar(await inspect(sqlite_project, [{"id": "C", **EXPORT}])) == {"C": ["A"]}
    assert split == ["C"]


async def test_a_history_can_be_deleted_and_its_file_does_not_bring_it_back(project):
    project.configure(inspection={"history": "history.db"})
    write_history_file(project.folder / "history.db", [{"id": "A", **EXPORT}])
    assert similar(await inspect(project, [{"id": "B", **EXPORT}])) == {"B": ["A"]}
    project.run("forget-tickets", "--yes")
    with pytest.raises(Failure, match="lacks a ticket"):
        await remembered(project, "B")
    assert similar(await inspect(project, [{"id": "C", **EXPORT}])) == {"C": []}


@pytest.mark.parametrize(
    ("history", "ticket", "cause"),
    [("reach.toml", {"id": "A", **EXPORT}, "cannot use the history at"), ("history.db", EXPORT, "a different id")],
)
async def test_a_check_that_failed_reads_unchecked(sqlite_project, history, ticket, cause):
    sqlite_project.configure(inspection={"history": history})
    report = await inspect(sqlite_project, [ticket])
    [entry] = report.tickets
    assert entry.status == "unchecked"
    assert entry.checks == {"title": "passed", "body": "passed", "sensitive": "passed", "similar": "unchecked"}
    assert cause in report.errors["similar"][0]
    assert cause in str(report)


async def test_another_worker_finishes_the_same_report_after_a_kill(project):
    chance, words = random.Random(1), [f"w{number}" for number in range(2000)]
    texts = [chance.sample(words, 20) for _ in range(400)]
    tickets = [
        {"id": str(number), "title": " ".join(text[:5]), "body": " ".join(text[5:])}
        for number, text in enumerate(texts + texts[:50])
    ]
    project.configure(inspection={"history": "undisturbed.db"})
    expected = await inspect(project, tickets)
    assert expected.checks["similar"].flagged == 50

    async def only_similar_is_left():
        calls = (await task.trace()).calls[1:]
        return [(call.agent, call.state) for call in calls if call.state != "completed"] == [
            ("inspect.similar", "processing")
        ] and {call.message_id: call.history for call in calls if call.state == "completed"}

    project.configure(inspection={"history": "history.db"}, worker={"lease": 2})
    write_history_file(project.folder / "history.db", [])
    async with project.open() as reach:
        with closing(sqlite3.connect(project.folder / "history.db")) as lock:
            lock.execute("BEGIN EXCLUSIVE")  # holds the similarity check, and so the task, halfway
            worker = project.start("worker", "--agent", "inspect")
            task = await reach.submit("inspect", tickets)
            finished = await until(only_similar_is_left)
            worker.kill()
            worker.wait()
        project.start("worker", "--agent", "inspect")
        assert await task.result(timeout=60) == json.loads(expected.model_dump_json())
        calls = (await task.trace()).calls
    assert len(calls) == 1 + 3 * 5 + 1
    assert len(finished) == 3 * 5
    assert {call.message_id: call.history for call in calls if call.message_id in finished} == finished
