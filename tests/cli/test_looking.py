import socket
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import click
import pytest

from reach_core.cli import Time, duration
from tests.support.project import until


def test_a_task_without_a_worker_says_so_and_can_be_cancelled(stored_app):
    id = stored_app.run("submit", "echo", "x").stdout.strip()
    assert "no live worker serves echo" in stored_app.run("status", id).stdout
    assert "no result yet" in stored_app.run("result", id, "--wait", 0.05, check=1).stderr
    stored_app.run("cancel", id)
    assert "was cancelled" in stored_app.run("result", id, check=1).stderr


def test_a_finished_task_cannot_be_cancelled(app):
    app.run("run", "echo", "x")
    assert "already completed" in app.run("cancel", app.json("tasks")[0]["task_id"], check=1).stderr


def test_tasks_and_messages_are_filtered_and_paged(app):
    app.run("run", "twice", 1)
    between = datetime.now(UTC).isoformat()
    app.run("run", "double", 13, check=1)

    def agents(*arguments):
        return [row["agent"] for row in app.json(*arguments)]

    assert agents("tasks", "--state", "FAILED") == agents("tasks", "--since", between) == ["double"]
    assert agents("tasks", "--agent", "twice", "--since", "1h") == ["twice"]
    assert agents("messages", "--until", between) == ["double", "double"]
    page = app.run("tasks", "--limit", 1)
    assert "十三不吉利" in page.stdout
    assert agents("tasks", "--before", page.stderr.partition("--before ")[2][:24]) == ["twice"]
    assert "failed" in app.run("messages", "--limit", 1).stdout


async def test_agents_shows_description_schemas_origin_and_workers(app):
    worker = app.start("worker", "--agent", "twice")
    await until(lambda: "worker started" in worker.log.read_text())
    agents = {agent["name"]: agent for agent in app.json("agents")}
    assert [w["pid"] for w in agents["twice"]["workers"]] == [worker.pid]
    assert agents["same"]["input_schema"]["required"] == ["item", "amount"]
    rows = [" ".join(line.split()) for line in app.run("agents").stdout.splitlines()]
    assert "echo str → str app.py 0 Say it back." in rows
    assert "retries = 0" in app.run("agents", "picky").stdout


def test_a_misspelt_key_and_an_unknown_id_are_usage_errors(app):
    assert app.run("status", "nothing", check=2).stderr == "Error: there is no task 'nothing' in this store\n"
    app.configure(worker={"leese": 1})
    assert "worker.leese (did you mean 'lease'?)" in app.run("tasks", check=2).stderr


def test_an_unreachable_redis_is_named_without_its_password(app):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        done = app.run("--storage", f"redis://:hunter2@{address}/0", "tasks", check=1)
    [line] = done.stderr.splitlines()
    assert address in line
    assert "hunter2" not in line


def test_the_configuration_can_be_elsewhere(app):
    app.write("other/settings.toml", 'apps = ["../app.py"]')
    app.run("--config", "other/settings.toml", "submit", "echo", "x")
    assert len(app.json("--config", "other/settings.toml", "tasks")) == 1
    assert app.json("tasks") == []


@pytest.mark.parametrize("arguments", [["plugins", "--json"], ["tasks", "--json"], ["run", "echo", "x"]])
def test_a_broken_pipe_is_quiet(app, arguments):
    with subprocess.Popen(["true"], stdin=subprocess.PIPE) as reader:
        reader.wait()
        process = app.start(*arguments, stdout=reader.stdin)
    assert process.wait() == 141
    assert process.log.read_text().replace("noise from an import\n", "") == ""


@pytest.mark.parametrize("closed", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_a_command_works_without_its_standard_streams(app, closed):
    for command in ("run echo -", "tasks"):
        shell = ["sh", "-c", f'"$0" -m reach_core {command} {closed}', sys.executable]
        assert subprocess.run(shell, cwd=app.folder, input=b"", capture_output=True).returncode == 0
    assert [task["state"] for task in app.json("tasks")] == ["completed"]


def test_a_limit_may_be_any_large_number(stored_app):
    id = stored_app.run("submit", "echo", "x").stdout.strip()
    assert [call["message_id"] for call in stored_app.json("messages", "--limit", 10**20)] == [id]


def test_times_are_read_as_people_type_them():
    assert Time()("2027-01-02 15:04z") == datetime(2027, 1, 2, 15, 4, tzinfo=UTC)
    assert Time()("2027-01-02") == datetime(2027, 1, 2).astimezone()
    assert datetime.now(UTC) - timedelta(hours=2) <= Time()("1.5H ago") <= datetime.now(UTC) - timedelta(hours=1.5)
    with pytest.raises(click.BadParameter, match="not a time"):
        Time()("02/01/2027")


def test_durations_are_short():
    seconds = (0.00004, 0.0032, 0.9999, 42.4, 240, 9000, 3 * 86_400)
    assert list(map(duration, seconds)) == ["0.04 ms", "3.2 ms", "1 s", "42 s", "4 min", "2.5 h", "3 d"]
