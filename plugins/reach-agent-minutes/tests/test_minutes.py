import json
import threading

import pytest

from reach_core import CallFailed
from tests.support.model_server import ModelServer, Reply
from tests.support.project import until

MINUTES = "Ops weekly, 4 January 2027. Ana, Bo. We move the database on Friday. Ana checks the backups by Thursday."
MEETING = {
    "title": "Ops weekly",
    "date": "2027-01-04",
    "date_quote": "4 January 2027",
    "attendees": ["Ana", "Bo"],
    "topics": [
        {
            "title": "Database",
            "discussion": "It needs backups.",
            "quote": "the database",
            "decisions": ["we move the database"],
        }
    ],
}
ACTION = {
    "task": "Check the backups",
    "owners": ["Ana"],
    "due": "Thursday",
    "quote": "Ana checks the backups by Thursday.",
}
ACTIONS = {"actions": [ACTION]}
REPORT = """\
# Ops weekly (2027-01-04)

Attendees: Ana, Bo

## Summary

The database moves.

## Decisions

- Database: We move the database on Friday.

## Action items

- Ana: Check the backups (Thursday)
  > Ana checks the backups by Thursday.

## Background

- A database restore takes an hour. (backups.md:1)
"""


def respond(request):
    if "structure" in request.system:
        return MEETING
    if "action items" in request.system:
        return ACTIONS
    passages = json.loads(request.user)["passages"]
    return {
        "summary": "The database moves.",
        "background": [{"text": v, "passage": int(k)} for k, v in passages.items()],
    }


@pytest.fixture
def model():
    with ModelServer(respond) as server:
        yield server


@pytest.fixture
def receiver():
    """Any HTTP server that records what it is sent will do."""
    with ModelServer(lambda request: Reply(body={})) as server:
        yield server


def set_up(project, model, **settings):
    project.write("docs/backups.md", "A database restore takes an hour.")
    project.write("docs/lunch.md", "The canteen opens at noon.")
    project.configure(models={"default": model.settings()}, minutes={"documents": "docs", **settings})


def saved(project):
    return [path.read_text(encoding="utf-8") for path in (project.folder / "reports").iterdir()]


async def run(project, text=MINUTES):
    async with project.open("minutes") as reach:
        return await reach.run("minutes", text)


def test_minutes_in_a_file_become_a_report_with_background(sqlite_project, model):
    set_up(sqlite_project, model, folder="reports")
    assert sqlite_project.run("run", "minutes", "--file", sqlite_project.write("m.txt", MINUTES)).stdout == REPORT
    assert saved(sqlite_project) == [REPORT]


async def test_two_meetings_with_one_title_and_date_keep_both_reports(sqlite_project, model):
    set_up(sqlite_project, model, folder="reports")
    await run(sqlite_project)
    await run(sqlite_project)
    assert saved(sqlite_project) == [REPORT, REPORT]


async def test_a_retried_push_keeps_its_key_and_its_file(sqlite_project, model, receiver, monkeypatch):
    monkeypatch.setenv("REPORTS_TOKEN", "t0ken")
    set_up(sqlite_project, model, folder="reports", url=f"{receiver.url}/hook/s3cret", token_env="REPORTS_TOKEN")
    receiver.queue(Reply(status=503, body={}))
    report = await run(sqlite_project)
    first, second = receiver.requests
    assert first.headers["idempotency-key"] == second.headers["idempotency-key"]
    assert (second.headers["authorization"], second.body["markdown"]) == ("Bearer t0ken", REPORT)
    assert report["pushed_to"][1] == "http://127.0.0.1"
    assert saved(sqlite_project) == [REPORT]


async def test_a_worker_killed_while_pushing_repeats_only_the_push(project, model, receiver):
    set_up(project, model, folder="reports", url=receiver.url)
    project.configure(worker={"lease": 2})
    receiver.queue(Reply(body={}, until=threading.Event()))
    worker = project.start("worker", "--agent", "minutes")
    async with project.open() as reach:
        task = await reach.submit("minutes", MINUTES)
        await until(lambda: receiver.requests)
        worker.kill()
        await reach.serve(["minutes"])
        assert (await task.result(timeout=60))["markdown"] == REPORT
    first, second = receiver.requests
    assert first.headers["idempotency-key"] == second.headers["idempotency-key"]
    assert len(model.requests) == 3
    assert saved(project) == [REPORT]


@pytest.mark.parametrize("status", [302, 403])
async def test_a_refused_or_redirected_push_fails_without_showing_the_url(sqlite_project, model, receiver, status):
    set_up(sqlite_project, model, url=f"{receiver.url}/hook/s3cret")
    receiver.queue(Reply(status=status, headers={"Location": f"{receiver.url}/login"}, body={}))
    with pytest.raises(CallFailed, match=f"answered the report with {status}") as failure:
        await run(sqlite_project)
    assert "s3cret" not in str(failure.value)
    assert len(receiver.requests) == 1


async def test_an_invented_owner_or_source_goes_back_to_the_model(sqlite_project, model):
    set_up(sqlite_project, model)
    invented = {"actions": [ACTION | {"owners": ["Zed"]}]}
    draft = {"summary": "Short.", "background": []}
    model.queue(invented, ACTIONS, draft | {"background": [{"text": "Made up.", "passage": 0}]}, draft)
    async with sqlite_project.open("minutes") as reach:
        assert await reach.run("minutes.actions", MINUTES) == ACTIONS["actions"]
        report = await reach.run("minutes.write", {"meeting": MEETING, "actions": [], "passages": []})
    assert "does not say 'Zed'" in model.requests[1].user
    assert "there is no passage 0" in model.requests[3].user
    assert "Made up" not in report["markdown"]


async def test_an_invented_attendee_or_a_reversed_decision_goes_back_to_the_model(sqlite_project, model):
    set_up(sqlite_project, model)
    reversal = MEETING | {"topics": [MEETING["topics"][0] | {"decisions": ["We keep the database where it is"]}]}
    model.queue(MEETING | {"attendees": ["Zed"]}, reversal)
    async with sqlite_project.open("minutes") as reach:
        meeting = await reach.run("minutes.parse", MINUTES)
    assert "do not name 'Zed'" in model.requests[1].user
    assert "is not in the minutes" in model.requests[2].user
    assert meeting["topics"][0]["decisions"] == ["We move the database on Friday."]


async def test_a_models_text_stays_text_in_the_report_and_in_its_file_name(sqlite_project, model):
    set_up(sqlite_project, model, folder="reports")
    model.queue({"summary": "# 本周完成了数据库迁移\n![a](b) <b>", "background": []})
    material = {"meeting": MEETING | {"title": "../周会"}, "actions": [], "passages": []}
    async with sqlite_project.open("minutes") as reach:
        await reach.run("minutes.push", await reach.run("minutes.write", material))
    [path] = (sqlite_project.folder / "reports").glob("2027-01-04-周会-*.md")
    assert "## 概要\n\n\\# 本周完成了数据库迁移 !\\[a\\](b) \\<b>\n" in path.read_text(encoding="utf-8")


async def test_empty_minutes_cost_no_model_call(sqlite_project, model):
    set_up(sqlite_project, model)
    with pytest.raises(CallFailed, match="the minutes are empty"):
        await run(sqlite_project, " \n")
    assert not model.requests
