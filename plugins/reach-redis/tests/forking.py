"""A program that forks while it has a store open. It fails if the child misbehaves or the parent is disturbed.

Arguments: the URL, the `[redis]` settings as JSON, the module with `new_event_loop`, and what the child does.
"""

import asyncio
import gc
import json
import os
import signal
import sys
import threading
from contextlib import aclosing
from importlib import import_module

from reach_redis.store import RedisStore

from reach_core import Config, Reach, UsageError, agent
from reach_core.storage import Add, Batch, Change

url, settings, loop_module, scenario = sys.argv[1:]
config = Config(storage=url, redis=json.loads(settings))


@agent
async def double(number: int) -> int:
    return 2 * number


def counting(owner, number):
    return Batch(owner, number, 60, [Change([], [Add("k", {owner: 1})], [owner])], [])


async def opens_its_own(inherited):
    async with Reach([double], config=config) as reach:
        assert await reach.run(double, 21, timeout=30) == 42


async def uses_the_inherited(inherited):
    assert inherited[0].peek("k", "parent") == b"1"
    for request in (inherited[0].exchange(counting("parent", 2)), anext(inherited[0].hints())):
        try:
            await request
        except UsageError as error:
            assert "open a new one in the child" in str(error)
        else:
            raise AssertionError("the child used its parent's store")


async def closes_the_inherited(inherited):
    await inherited[0].close()


async def collects_the_inherited(inherited):
    inherited.clear()
    gc.collect()


async def exits(inherited):
    pass


async def open_and_use():
    store = RedisStore(url, config)
    await store.open()
    await store.exchange(counting("parent", 1))
    await asyncio.gather(*(store.read(["k"]) for _ in range(4)))  # so that there are several connections
    listener = RedisStore(url, config)  # apart, since a generator that is under way keeps its store from the collector
    await listener.open()
    hints = listener.hints()
    await anext(hints)
    return [store, listener, hints]


async def carry_on(store, listener, hints):
    """A connection that the child had harmed would time out, or end the subscription."""
    assert not (await store.exchange(counting("parent", 2))).forgot
    assert await asyncio.gather(*(store.pick([("k", "parent")]) for _ in range(4))) == [[b"2"]] * 4
    async with aclosing(hints):
        while await anext(hints) != ["parent"]:
            pass  # a hint from the child's own work
    await listener.close()
    await store.close()


def keep_renewing(store, stop):
    while not stop.is_set():
        store.renew("parent", 60)


loop = import_module(loop_module).new_event_loop()
opened = loop.run_until_complete(open_and_use())
imported = set(sys.modules)
opened[0].renew("parent", 60)
assert set(sys.modules) == imported, "a fork while a thread imports would leave the child without that module"

stop = threading.Event()
if scenario not in ("collects_the_inherited", "exits"):  # the thread would keep the store from being finalized
    threading.Thread(target=keep_renewing, args=(opened[0], stop), daemon=True).start()

connection_id = loop.run_until_complete(opened[0]._client.call("CLIENT", "ID"))
child = os.fork()
if child == 0:
    signal.alarm(40)  # a child that hangs must not outlive the test
    asyncio.run(globals()[scenario](opened))
    sys.exit()  # unlike `os._exit`, this runs the finalizers

assert os.waitpid(child, 0)[1] == 0, "the child failed"
stop.set()
assert loop.run_until_complete(opened[0]._client.call("CLIENT", "ID")) == connection_id, "the connection was cut"
loop.run_until_complete(carry_on(*opened))
loop.close()
