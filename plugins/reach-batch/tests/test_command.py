"""`reach batch`, in real processes."""

import csv
import signal
import threading

from reach_batch.progress import progress_line
from reach_batch.status import Status

from tests.support.model_server import ModelServer, Reply
from tests.support.project import until

APP = """
from pathlib import Path
from pydantic import BaseModel
from reach_core import Context, Failure, agent

class Ticket(BaseModel):
    issue_id: int
    summary: str

@agent(concurrency=8)
async def triage(ctx: Context, ticket: Ticket) -> str:
    if ticket.issue_id % 50 == 7 and not Path("mended").exists():
        raise Failure("planted")
    return await ctx.complete("Repeat this.", ticket.summary)

@agent
async def spend(ctx: Context, text: str) -> str:
    await ctx.step(lambda: ctx.record_usage(cost=0.25))
    return text
"""
TICKETS = [[f"Summary {number}, 中文", str(number)] for number in range(250)]


def exported(project, name):
    project.run("batch", "export", name, "--output", "out.csv")
    with (project.folder / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


async def test_planted_failures_and_a_kill_leave_each_row_once_and_rightly_matched(sqlite_project):
    project, killed = sqlite_project, threading.Event()
    with (project.folder / "in.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["Summary", "Issue id"], *TICKETS])
    with ModelServer(
        lambda request: Reply(request.user, until=killed if len(server.requests) > 60 else None)
    ) as server:
        project.app(APP)
        project.configure(models={"default": server.settings()}, worker={"lease": 1})
        command = "batch", "run", "triage", "in.csv", "--name", "nightly"
        first = project.start(*command)
        await until(lambda: len(server.requests) > 60)
        first.send_signal(signal.SIGKILL)
        first.wait()
        killed.set()

        assert "line 9: failed: planted" in project.run(*command, check=1).stdout
        expected = [
            [*t, "failed", "", "planted"] if int(t[1]) % 50 == 7 else [*t, "completed", t[0], ""] for t in TICKETS
        ]
        assert exported(project, "nightly") == [["Summary", "Issue id", "state", "result", "reason"], *expected]
        assert 245 < len(server.requests) <= 245 + 8, "only what the kill cut off is asked again"

        project.write("mended", "")
        assert project.json("batch", "retry", "nightly")["completed"] == 250


def test_a_cap_on_steps_pauses_the_batch_and_one_command_raises_it(sqlite_project):
    project = sqlite_project
    project.app(APP)
    project.write("in.csv", "text\n" + "a\n" * 10)
    paused = project.run("batch", "run", "spend", "in.csv", "--name", "b", "--max-cost", 1, check=3).stdout
    assert "10: 4 completed, 6 in review" in paused
    assert "reach batch resume b --max-cost X" in paused
    assert project.json("batch", "resume", "b", "--max-cost", 5)["cost"] == 2.5


async def test_a_detached_batch_is_left_to_a_worker(sqlite_project):
    project = sqlite_project
    project.app(APP)
    project.write("in.jsonl", '{"text": "a"}\n{"text": "b"}')
    assert "No worker is running" in project.run("batch", "run", "spend", "in.jsonl", "--name", "b", "--detach").stderr
    async with project.open("spend") as reach:

        async def has_finished():
            return len(await reach.tasks(state="completed", labels={"batch": "b"})) == 2

        await until(has_finished)
    assert project.run("batch", "list").stdout.splitlines()[1].split()[:5] == ["b", "spend", "finished", "2", "2"]


def test_progress_shows_rows_failures_spending_and_time_left():
    counts = {"completed": 990, "failed": 10, "cancelled": 0, "in_review": 0, "running": 100, "pending": 3900}
    spent = {"tokens": 15_000, "cost": 0.25, "max_tokens": None, "max_cost": 2}
    status = Status(name="b", agent="a", state="running", created_at=None, rows=5000, **counts, **spent)
    assert progress_line(status, 10) == "1,000/5,000 rows · 10 failed · 15,000 tokens, cost 0.2500 of 2 · 6.7 min left"


def test_the_nightly_agent_run_by_hand_says_that_it_needs_a_worker(sqlite_project):
    project = sqlite_project
    project.app(APP)
    project.configure(apps=["app.py", "reach_batch.agent"])
    project.write("in.csv", "text\na\n")
    done = project.run("run", "run_batch", '{"agent": "spend", "file": "in.csv", "name": "n"}', check=1)
    assert "no worker is running" in done.stderr and project.json("batch", "list") == []
