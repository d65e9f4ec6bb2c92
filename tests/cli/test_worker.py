import json
import os
import resource
import signal

import pytest

from tests.support.project import until, until_state

WHERE = """
import os, resource
from reach_core import agent

@agent
def where() -> list:
    return [os.getpid(), os.environ.get("REACH_PROCESS_INDEX")]

@agent
def file_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
"""


def events(process, event):
    return [json.loads(line) for line in process.log.read_text().splitlines() if f'"event":"{event}' in line]


async def started(process, count=1):
    await until(lambda: len(events(process, "worker started")) >= count)
    return process


async def test_a_worker_serves_only_its_lanes_and_agents(stored_app):
    await started(stored_app.start("worker", "--lane", "low", "--agent", "echo", "--concurrency", 7))
    id = stored_app.run("submit", "echo", "x", "--priority", "low").stdout.strip()
    assert stored_app.run("result", id, "--wait", 30).stdout == "x\n"
    async with stored_app.open() as reach:
        [worker] = await reach.overview.workers()
    assert (worker.lanes, worker.agents) == (["low"], {"echo": 7})


@pytest.mark.parametrize("processes", [{}, {"normal": 1, "high": 0, "low": 0}], ids=["alone", "supervised"])
async def test_sigterm_lets_a_running_call_finish(app, ran, processes):
    app.configure(worker={"processes": processes})
    worker = app.start("worker")
    id = app.run("submit", "held", "x").stdout.strip()
    await until(ran)
    os.killpg(worker.pid, signal.SIGTERM)  # as systemd and a terminal do: a child must not count it twice
    await until(lambda: events(worker, "worker draining"))
    assert app.json("status", id)["state"] == "processing"
    app.write("go", "")
    assert worker.wait() == 0
    assert app.json("result", id) == "x"


@pytest.mark.parametrize("processes", [{}, {"normal": 1, "high": 0, "low": 0}], ids=["alone", "supervised"])
async def test_a_second_signal_hands_back_at_once(app, ran, processes):
    app.configure(worker={"processes": processes, "drain": 1000})
    worker = app.start("worker")
    id = app.run("submit", "held", "x").stdout.strip()
    await until(ran)
    worker.terminate()
    await until(lambda: events(worker, "worker draining"))
    worker.terminate()
    assert worker.wait() == 0
    assert app.json("status", id)["state"] == "suspended"


async def test_processes_are_run_per_lane_restarted_and_end_with_their_supervisor(project):
    project.app(WHERE)
    storage = project.settings["storage"]
    project.configure(worker={"processes": {"high": 2}}, storage="sqlite:///elsewhere/")
    supervisor = await started(project.start("--storage", storage, "worker"), 3)
    async with project.open(storage=storage) as reach:
        assert sorted(w.lanes for w in await reach.overview.workers()) == [["high"], ["high"], ["normal", "low"]]
        pid, index = await reach.run("where")
        os.kill(pid, signal.SIGKILL)
        new_pid, new_index = await reach.run("where")
    assert new_pid != pid
    assert new_index == index == "2"
    supervisor.kill()
    await until(lambda: len(events(supervisor, "worker stopped")) == 3)


def test_a_broken_app_ends_the_supervisor_with_one_message(sqlite_project):
    sqlite_project.app("import no_such_module")
    sqlite_project.configure(worker={"processes": {"high": 2}})
    assert sqlite_project.run("worker", check=2).stderr.count("cannot load app.py") == 1


async def test_a_process_that_can_no_longer_start_is_given_up(sqlite_project):
    sqlite_project.app(WHERE)
    sqlite_project.configure(worker={"processes": {"low": 1}})
    supervisor = await started(sqlite_project.start("worker", "--lane", "low"))
    async with sqlite_project.open() as reach:
        pid, _ = await reach.run("where", priority="low")
    sqlite_project.app("import no_such_module")
    os.kill(pid, signal.SIGKILL)
    assert supervisor.wait() == 2
    assert [line["pause"] for line in events(supervisor, "worker process ended")] == [0.5, 1, 2]


async def test_a_worker_raises_its_limit_on_open_files(sqlite_project):
    sqlite_project.app(WHERE)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    sqlite_project.start("worker", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard)))
    async with sqlite_project.open() as reach:
        await until_state(task := await reach.submit("file_limit"), "completed")
        assert await task.result() > 256
