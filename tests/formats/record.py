"""Records the samples of the current format: `python -m tests.formats.record tasks journals long_work`.

Run it once, when a release raises the format. Never record over a released sample: every later release must open it.
"""

import asyncio
import multiprocessing
import os
import shutil
import socket
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from reach_core import Config, Reach, hookimpl
from reach_core.storage import FORMAT
from reach_core.testing import ScriptedModel, call_tool
from tests.formats import agents, journals, long_work
from tests.support.project import until, until_state
from tests.support.redis_server import RedisServer, from_conda_forge


class Model:
    def __init__(self, *replies):
        self._model = ScriptedModel(*replies)

    @hookimpl
    def reach_adapters(self):
        return [self._model.adapter()]


async def fill(storage):
    served = [agents.early, agents.fussy, agents.waiter, agents.divider, agents.asker, agents.mortal]
    async with Reach(served, config=Config(storage=storage, **agents.SETTINGS), plugins=[Model("answer")]) as reach:
        await reach.run(agents.divider, 5, key="finished")
        await until_state(await reach.submit(agents.divider, -1, key="failed"), "failed")
        await until_state(await reach.submit(agents.divider, 0, key="in review"), "manual_review")
        await until_state(await reach.submit(agents.asker, key="asking"), "manual_review")
        await until_state(await reach.submit(agents.chain, "routed", key="routed"), "dispatched", "late")
        await until_state(await reach.submit(agents.waiter, agents.WHEN, key="waiting"), "dispatched", "late")
        await reach.submit(agents.late, "queued", key="queued")

        async def nothing_is_held():
            return not any(backlog.pending for backlog in await reach.overview.backlogs())

        await until(nothing_is_held)
        await reach.run(agents.mortal, key="abandoned")


async def fill_journals(storage):
    config, model = Config(storage=storage, **agents.SETTINGS), Model("a text", {"name": "eve"})
    async with Reach([journals.confirm, *journals.WAITING], config=config, plugins=[model]) as reach:
        for each in journals.WAITING:
            await until_state(await reach.submit(each, key="sample"), "manual_review")


async def fill_long_work(storage):
    model = Model(call_tool("look_up", number=7), "It is paid.", call_tool("refund", number=7))
    async with Reach(long_work.AGENTS, config=Config(storage=storage, **agents.SETTINGS), plugins=[model]) as reach:
        order = await reach.submit(long_work.order, 7, key="order", labels={"tenant": "acme"})
        await order.send("address", "Main Street")
        await order.send("payment", 10, key="deposit")
        await reach.run(long_work.desk, "Where is 7?", session="ann", key="ended")
        await until_state(await reach.submit(long_work.desk, "Refund it.", session="ann", key="asks"), "manual_review")
        await reach.submit(long_work.desk, "Thanks.", session="ann", key="in line")
        await until_state(order, "suspended")


def fill_and_die(fill, storage):
    os.environ[agents.RECORDING] = "1"
    # Keep this machine's name and paths out of the sample.
    socket.gethostname = lambda: "localhost"
    for raising in agents.fussy.function, journals.confirm.function:
        raising.__code__ = raising.__code__.replace(co_filename=Path(raising.__code__.co_filename).name)
    asyncio.run(fill(storage))


def record(fill, storage):
    process = multiprocessing.Process(target=fill_and_die, args=(fill, storage))
    process.start()
    process.join()
    assert process.exitcode == 0


SAMPLES = {"tasks": (fill, ""), "journals": (fill_journals, "journals."), "long_work": (fill_long_work, "long_work.")}


def record_on_both_stores(fill, prefix):
    samples = Path(__file__).with_name(str(FORMAT))
    samples.mkdir(exist_ok=True)
    assert not (samples / f"{prefix}sqlite.db").exists(), "this sample has been recorded"
    with tempfile.TemporaryDirectory() as folder:
        record(fill, f"sqlite:///{folder}/reach.db")
        with closing(sqlite3.connect(f"{folder}/reach.db")) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        shutil.copy(f"{folder}/reach.db", samples / f"{prefix}sqlite.db")
        # The oldest supported server, since every later one reads its snapshots.
        with RedisServer(folder, binary=from_conda_forge("redis-server=6.2")) as server, server.admin() as admin:
            record(fill, server.url)
            admin.save()
        shutil.copy(f"{folder}/dump.rdb", samples / f"{prefix}redis.snapshot")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        record_on_both_stores(*SAMPLES[name])
