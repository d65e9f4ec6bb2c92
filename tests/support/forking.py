"""A program that forks while it has a SQLite store open. It fails if the child misbehaves or the parent is disturbed.

Its argument names what it does.
"""

import asyncio
import gc
import os
import signal
import subprocess
import sys
import threading
import traceback
from pathlib import Path

from reach_core import UsageError
from reach_core.builtin.sqlite.store import SQLiteStore
from reach_core.storage import Add, Batch, Change
from tests.support.sqlite import open_sqlite

PATH = Path("reach.db")


async def opened():
    store = SQLiteStore(PATH)
    await store.open()
    return store


async def count(store, owner, number):
    await store.exchange(Batch(owner, number, 60, [Change([], [Add("k", {owner: 1})], [])], []))


def in_child(work):
    """Returns the child's pid."""
    if child := os.fork():
        return child
    signal.alarm(40)  # a child that hangs must not outlive the test
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def wait_for(child):
    assert os.waitpid(child, 0)[1] == 0, "the child failed"


async def count_in_a_new_store():
    store = await opened()
    await count(store, "child", 1)
    await store.close()


def child_uses_the_inherited():
    async def use():
        assert store.peek("k", "parent") == b"1"
        for request in (count(store, "parent", 1), count(store, "parent", 2), store.read(["k"]), anext(store.hints())):
            try:
                await request
            except UsageError as error:
                assert "open a new one in the child" in str(error)
            else:
                raise AssertionError("the child used its parent's store")
        await store.close()
        gc.collect()

    store = asyncio.run(opened())
    asyncio.run(count(store, "parent", 1))
    store.renew("parent", 60)
    wait_for(in_child(lambda: asyncio.run(use())))
    with open_sqlite(PATH) as database:
        assert database.execute("SELECT owner FROM owners").get == "parent"
    asyncio.run(count(store, "parent", 2))
    assert store.peek("k", "parent") == b"2"


def child_outlives_the_parent_s_store():
    """The last connection to close deletes the log, so the parent's must see that the child has one."""

    async def write_before_and_after():
        own = await opened()
        await count(own, "child", 1)
        os.write(child_is_up[1], b".")
        os.read(parent_has_closed[0], 1)
        await count(own, "child", 2)
        look = "import apsw; print(apsw.Connection('reach.db').execute('SELECT value FROM records').get)"
        assert subprocess.check_output([sys.executable, "-c", look], text=True) == "b'2'\n"

    child_is_up, parent_has_closed = os.pipe(), os.pipe()
    store = asyncio.run(opened())
    child = in_child(lambda: asyncio.run(write_before_and_after()))
    os.close(child_is_up[1])
    os.read(child_is_up[0], 1)
    asyncio.run(store.close())
    os.write(parent_has_closed[1], b".")
    wait_for(child)


def other_threads_are_writing():
    async def keep_counting():
        while not stop.is_set():
            await count(store, "parent", len(sent) + 1)
            sent.append(None)
            await asyncio.sleep(0.001)

    def keep_renewing():
        while not stop.wait(0.005):
            store.renew("parent", 60)

    store, stop, sent = asyncio.run(opened()), threading.Event(), []
    threads = [
        threading.Thread(target=work, daemon=True) for work in (lambda: asyncio.run(keep_counting()), keep_renewing)
    ]
    for thread in threads:
        thread.start()
    for _ in range(30):
        wait_for(in_child(lambda: asyncio.run(count_in_a_new_store())))
    stop.set()
    for thread in threads:
        thread.join()
    assert asyncio.run(store.read(["k"])) == [{"parent": b"%d" % len(sent), "child": b"30"}]


def own_thread_is_in_a_transaction():
    """As when a signal handler forks."""

    class Forking(SQLiteStore):
        def _next_due(self):
            if not children:
                children.append(in_child(lambda: asyncio.run(count_in_a_new_store())))
            return super()._next_due()

    store, children = Forking(PATH), []
    asyncio.run(store.open())
    asyncio.run(count(store, "parent", 1))
    wait_for(*children)
    assert asyncio.run(store.read(["k"])) == [{"parent": b"1", "child": b"1"}]


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    with open_sqlite(PATH) as database:
        assert database.execute("PRAGMA integrity_check").get == "ok"
