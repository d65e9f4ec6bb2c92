import json
import os
import py_compile
import subprocess
import sys

from reach_core.cli.edits import Edits
from tests.support.project import until

GREET = "from reach_core import agent\nfrom words import greeting\n@agent\ndef greet() -> str: return greeting.TEXT"


async def logged(process, text, count=1):
    await until(lambda: process.log.read_text().count(text) >= count)


async def test_the_worker_follows_edits_and_outlasts_mistakes(sqlite_project):
    project = sqlite_project
    project.app(GREET)
    project.write("words/greeting.py", "TEXT = 'hello'")
    project.configure(retension=60)
    watcher = project.start("worker", "--reload")
    await logged(watcher, "did you mean 'retention'")
    del project.settings["retension"]
    project.configure()
    async with project.open() as reach:
        await logged(watcher, "worker started")
        assert await reach.run("greet") == "hello"
        project.write("words/greeting.py", "TEXT = 'howdy")
        await logged(watcher, "Waiting for an edit", 2)
        assert "SyntaxError" in watcher.log.read_text()
        queued = await reach.submit("greet")
        project.write("words/greeting.py", "TEXT = 'howdy'")
        assert await queued.result(timeout=30) == "howdy"
        watcher.terminate()
        assert watcher.wait() == 0
        assert await reach.overview.workers() == []


async def test_an_edit_lets_a_running_call_finish(app, ran):
    watcher = app.start("worker", "--reload", "--agent", "held")
    id = app.run("submit", "held", "x").stdout.strip()
    await until(ran)
    app.write("new.py", "")
    await logged(watcher, "worker draining")
    app.write("go", "")
    await logged(watcher, "worker started", 2)
    assert (app.json("result", id), ran()) == ("x", ["held x"])
    starts = [json.loads(line) for line in watcher.log.read_text().splitlines() if "worker started" in line]
    assert [start["agents"] for start in starts] == [["held"], ["held"]]


async def test_only_the_projects_own_python_files_count(sqlite_project):
    removed = sqlite_project.write("old/removed.py", "")
    edits = Edits([], [sqlite_project.folder])
    for name in ("notes.txt", ".git/hook.py", ".#app.py", "env/pyvenv.cfg", "env/bin/tool.py", "node_modules/a.py"):
        sqlite_project.write(name, "")
    removed.unlink()
    assert await edits.wait() == [removed]


async def test_an_edit_of_the_same_size_within_a_second_is_not_hidden_by_bytecode(tmp_path):
    file = tmp_path / "number.py"
    file.write_text("print(1)")
    os.utime(file, (1000.1, 1000.1))
    py_compile.compile(file)
    edits = Edits([], [tmp_path])
    file.write_text("print(2)")
    os.utime(file, (1000.9, 1000.9))
    await edits.wait()
    assert subprocess.check_output([sys.executable, "-c", "import number"], cwd=tmp_path) == b"2\n"
