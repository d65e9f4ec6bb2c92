"""Wrapped code that forks. Each test runs `reach` in a process of its own, so that pytest's is never copied."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.support.project import until


def wrapped(project, source, *names, **commands):
    project.write("legacy.py", source)
    functions = {name: {"function": f"legacy.py:{name}"} for name in names}
    project.configure(gateway=functions | {name: {"command": command} for name, command in commands.items()})


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_child_of_os_fork_ends_where_the_script_would(sqlite_project, kind):
    source = f"""
        import os, sys
        {kind} statuses():
            found = []
            for end in (lambda: sys.exit(7), lambda: 1 / 0, lambda: None):
                if not (child := os.fork()):
                    return end()
                found.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            return found
    """
    wrapped(sqlite_project, source, "statuses")
    assert json.loads(sqlite_project.run("run", "statuses", timeout=60).stdout) == [7, 1, 0]


def test_a_process_that_is_started_during_the_import_ends_cleanly(sqlite_project):
    source = """
        import multiprocessing
        child = multiprocessing.get_context("fork").Process(target=print)
        child.start(), child.join()
        def status():
            return child.exitcode
    """
    wrapped(sqlite_project, source, "status")
    assert json.loads(sqlite_project.run("run", "status", timeout=60).stdout) == 0


@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_a_proxy_in_a_forked_child_submits_a_task_of_its_own(sqlite_project, kind):
    source = f"""
        import multiprocessing, sys
        from reach_gateway import proxy
        def double(n):
            return 2 * n
        {kind} parent():
            child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(proxy("double")(21)))
            child.start(), child.join()
            return child.exitcode
    """
    wrapped(sqlite_project, source, "double", "parent")
    sqlite_project.start("worker")
    async with sqlite_project.open() as reach:
        assert await reach.run("parent", timeout=60) == 42


LINGERING_CHILD = """
    import os, pathlib, signal
    def fork():
        if not os.fork():
            pathlib.Path("forked").touch()
            signal.pause()
"""


async def test_a_command_sees_the_end_of_its_input_while_a_forked_child_lives(sqlite_project):
    count = ["sh", "-c", "touch started; until [ -e forked ]; do sleep 0.02; done; wc -c"]
    wrapped(sqlite_project, LINGERING_CHILD, "fork", count=count)
    sqlite_project.start("worker")
    async with sqlite_project.open() as reach:
        counting = await reach.submit("count", "x" * 1_000_000)  # more than a pipe holds, so it is open at the fork
        await until(Path("started").exists)
        await reach.run("fork")
        assert int(await counting.result(timeout=30)) == 1_000_000


async def test_a_command_dies_with_its_worker_while_a_forked_child_lives(sqlite_project):
    os.mkfifo("held")
    wrapped(sqlite_project, LINGERING_CHILD, "fork", hold=["sh", "-c", "cat; exec 3> held; echo >&3; exec sleep 600"])
    sqlite_project.app("""
        import os
        from reach_core import agent
        @agent
        async def worker_id() -> int:
            return os.getpid()
    """)
    sqlite_project.start("worker")
    with os.fdopen(os.open("held", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as held:
        async with sqlite_project.open() as reach:
            await reach.submit("hold")
            await until(lambda: held.read(1) == b"\n")
            await reach.run("fork")
            await until(Path("forked").exists)
            os.kill(await reach.run("worker_id"), signal.SIGKILL)
        await until(lambda: held.read(1) == b"")  # the end of the pipe: its writer has died
