"""The store's file, opened by other means in the process that is using it."""

import asyncio
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from reach_core import Config, Reach, agent

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the locks that this needs")

COUNT = "SELECT count(*) FROM records"


@agent
async def echo(text: str) -> str:
    return text


def query(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(COUNT).fetchall()


def copy(path):
    shutil.copytree(path.parent, path.parent.with_name("copy"))


def count_in_another_process(path):
    code = f"import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); print(*c.execute({COUNT!r}).fetchone()); c.close()"
    return int(subprocess.check_output([sys.executable, "-c", code, path]))


@pytest.mark.parametrize("look_at", [query, copy])
async def test_tasks_are_still_stored_after_the_process_has_looked_at_the_file(tmp_path, look_at):
    path = tmp_path / "store" / "reach.db"
    config = Config(storage=f"sqlite:///{path}")
    async with Reach(config=config) as reach:
        await reach.submit(echo, "first")
        async with Reach(config=config):
            pass
        look_at(path)
        before = await asyncio.to_thread(count_in_another_process, path)
        await reach.submit(echo, "second")
        assert await asyncio.to_thread(count_in_another_process, path) > before
    assert sorted(file.name for file in path.parent.iterdir()) == [".gitignore", "reach.db"]
