"""Retention leaves nothing of signals, streams, sessions, labels or spawns."""

from datetime import UTC, datetime, timedelta

import redis

from reach_core import Context, agent
from reach_core.protocol import keys
from reach_core.storage import Change, Put
from tests.support.project import until, until_state
from tests.support.sqlite import open_sqlite

SHARED = ("agents", "versions", "workers", "totals", "counters:", "periods", "format", "leases", "receipts", "secrets")
SHARED += ("plugin:notices:",)


def stored(project):
    """The names of all records, indexes and queued keys, less those that belong to no task."""
    namespace = project.settings["namespace"]
    if project.settings["storage"].startswith("redis"):
        with redis.Redis.from_url(project.settings["storage"], protocol=2, decode_responses=True) as admin:
            names = [
                key.partition("}:")[2].lstrip(":").removeprefix("index:") for key in admin.keys(f"{{{namespace}}}:*")
            ]
    else:
        with open_sqlite(project.folder / ".reach" / f"{namespace}.db") as database:
            query = "SELECT key FROM records UNION SELECT name FROM members UNION SELECT key FROM items"
            names = [name for (name,) in database.execute(query)]
    return [name for name in names if not name.startswith(SHARED)]


@agent
async def survey(ctx: Context) -> None:
    ctx.emit("asked")


@agent(max_tokens_per_task=100)
async def order(ctx: Context) -> None:
    ctx.emit(await ctx.receive("payment"))
    ctx.record_usage(input_tokens=1, output_tokens=1)
    await ctx.spawn(survey, at=await ctx.now() + timedelta(seconds=0.5), session="surveys")


async def test_nothing_is_left(project):
    async with project.open(order, survey, retention=0.2, worker={"max_waiting": 0}) as reach:
        paid = await reach.submit(order, session="ann", labels={"a": "b"}, key="k")
        behind, unpaid = await reach.submit(order, session="ann"), await reach.submit(order)
        tomorrow = await reach.submit(order, session="ann", at=datetime.now(UTC) + timedelta(days=1))
        await reach._runtime.connection.send_now(Change([], [Put(keys.kept_for_session("ann"), {"x": b"1"})], []))
        for task in (paid, unpaid):
            await until_state(task, "suspended")
        await until(lambda: not reach._worker.runs)
        for task in (behind, unpaid, tomorrow):
            await task.cancel()
        await paid.send("unread", 1)
        await paid.send("payment", 1, key="k")
        assert stored(project)
        try:
            await until(lambda: not stored(project))
        finally:
            assert stored(project) == []
