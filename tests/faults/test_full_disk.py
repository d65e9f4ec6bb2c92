"""The disk under SQLite fills up: a small tmpfs where mounting is allowed, else a limit on file sizes."""

import os
import resource
import subprocess
from contextlib import suppress

import pytest

from tests.support.project import until, until_state
from tests.support.sqlite import open_sqlite

APP = """
    import asyncio, pathlib
    from reach_core import agent

    @agent
    async def large(text: str) -> str:
        while not pathlib.Path("go").exists():
            await asyncio.sleep(0.02)
        with open("runs.txt", "a") as runs:
            runs.write("ran\\n")
        return text * 2_000_000
"""


class SmallDisk:
    def __init__(self, folder):
        self._filler = folder / "filler"

    def fill(self, worker):
        with suppress(OSError), self._filler.open("wb", buffering=0) as filler:
            for _ in range(1000):
                filler.write(bytes(65_536))

    def limit_this_process(self):
        pass

    def free(self, worker):
        self._filler.unlink()


class SizeLimit:
    _LIMITS = (1_000_000, resource.RLIM_INFINITY)

    def fill(self, worker):
        resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, self._LIMITS)

    def limit_this_process(self):
        resource.setrlimit(resource.RLIMIT_FSIZE, self._LIMITS)

    def free(self, worker):
        resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


@pytest.fixture
def disk(tmp_path):
    (folder := tmp_path / ".reach").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", folder]
    if os.geteuid() == 0 and subprocess.run(mount, capture_output=True).returncode == 0:
        yield SmallDisk(folder)
        subprocess.run(["umount", "--lazy", folder], check=True)
    else:
        yield SizeLimit()


async def test_a_full_disk_refuses_submits_and_takes_finished_work_once_it_has_room(disk, sqlite_project):
    project = sqlite_project
    project.app(APP)
    project.write("input.txt", "x" * 2_000_000)
    worker = project.start("worker", "--agent=large")
    async with project.open() as client:
        task = await client.submit("large", "a")
        await until_state(task, "processing")
        disk.fill(worker)
        project.write("go", "")
        await until(lambda: "holding finished work" in worker.log.read_text())
        refused = project.run("submit", "large", "--file=input.txt", check=1, preexec_fn=disk.limit_this_process)
        assert "cannot use" in refused.stderr and "disk" in refused.stderr and "Traceback" not in refused.stderr
        assert ((await task.status()).state, await task.results("large")) == ("processing", [])

        disk.free(worker)
        assert await task.result(timeout=30) == "a" * 2_000_000
        assert len(await client.tasks()) == len(await client.messages()) == 1
    assert (project.folder / "runs.txt").read_text() == "ran\n"
    with open_sqlite(project.folder / ".reach/reach.db") as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
