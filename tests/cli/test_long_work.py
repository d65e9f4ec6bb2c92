"""Signals, streams, sessions, labels and approvals from the command line."""

import json

APP = """
from reach_core import Context, Failure, agent

@agent
async def order(ctx: Context, number: int) -> int:
    ctx.emit({"stage": "\\x1b[2Jreserved"})
    if (cents := await ctx.receive("payment", output=int)) < 0:
        raise Failure("negative")
    return cents

@agent(approval=True)
def refund(cents: int) -> int:
    return cents

@agent
def double(number: int) -> int:
    return 2 * number
"""


def test_a_task_is_sent_a_signal_and_watched(sqlite_project):
    project = sqlite_project
    project.app(APP)
    project.start("worker")
    first = project.json("submit", "order", 1, "--session", "ann", "--label", "a=b=c", "--label", "d=")["task_id"]
    second = project.json("submit", "order", 2, "--session", "ann", "--at", "0.1s")["task_id"]
    watching = project.start("watch", first, "--json")
    assert json.loads(watching.stdout.readline())["kind"] == "emit"
    assert first in project.json("status", second)["reason"]
    assert [task["labels"] for task in project.json("tasks", "--label", "a=b=c")] == [{"a": "b=c", "d": ""}]
    assert len(project.json("tasks", "--session", "ann")) == 2

    project.run("send", first, "payment", 5, "--key", "k")
    assert json.loads(watching.stdout.readline())["data"] == {"state": "completed", "result": 5}
    assert watching.wait() == 0
    assert "already had" in project.run("send", first, "payment", 5, "--key", "k").stderr
    project.run("send", second, "payment", -5)
    watched = project.run("watch", second, check=1).stdout
    assert "reserved" in watched
    assert "\x1b" not in watched


def test_an_approval_is_given_with_another_payload(sqlite_project):
    sqlite_project.app(APP)
    stopped = sqlite_project.run("run", "refund", 50, check=3)
    [item] = sqlite_project.json("review", "list")
    assert f"reach review approve {item['message_id']}" in stopped.stderr
    assert sqlite_project.run("review", "approve", item["message_id"], "--payload", 40).stdout == "40\n"


def test_a_run_behind_a_task_in_review_names_it_and_is_kept(sqlite_project):
    project = sqlite_project
    project.app(APP)
    project.run("run", "refund", 50, "--session", "ann", check=3)
    [item] = project.json("review", "list")
    stopped = project.run("run", "double", 4, "--session", "ann", check=3, timeout=30)
    [kept] = project.json("tasks", "--agent", "double")
    assert f"reach review approve {item['message_id']}" in stopped.stderr
    assert f"reach result {kept['task_id']} --serve" in stopped.stderr

    project.run("review", "approve", item["message_id"])
    assert project.run("result", kept["task_id"], "--serve").stdout == "8\n"


def test_lines_of_one_session_stop_behind_the_one_in_review(sqlite_project):
    sqlite_project.app(APP)
    lines = sqlite_project.write("lines.jsonl", "1\n2\n3\n")
    done = sqlite_project.run("run", "refund", "--each", lines, "--session", "ann", "--json", check=3, timeout=30)
    first, *behind = map(json.loads, done.stdout.splitlines())
    assert first["state"] == "manual_review"
    assert [(line["state"], first["task_id"] in line["reason"]) for line in behind] == [("created", True)] * 2
