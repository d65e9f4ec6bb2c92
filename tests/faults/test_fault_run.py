"""Random task trees on three workers, while everything that can be killed, frozen or cut is."""

import os
import time
from collections import Counter

import pytest

from tests.faults import customers, orders
from tests.faults.audit import audit, owners, queued, read_ledger
from tests.faults.havoc import Havoc, Workload
from tests.faults.proxy import Proxy
from tests.faults.sizes import report, size
from tests.support.project import Project, until

SEED = int(os.environ.get("FAULT_SEED", 1))

NO_FENCE = """
    from msgspec.structs import replace
    from reach_redis.store import RedisStore
    from reach_core.storage import LEASE

    def is_fenced_call(change):
        return len(change.guards) == 1 and change.guards[0].field == LEASE

    async def exchange(store, batch, exchange=RedisStore.exchange):
        changes = [replace(change, guards=[]) if is_fenced_call(change) else change for change in batch.changes]
        return await exchange(store, replace(batch, changes=changes))

    RedisStore.exchange = exchange
"""


@pytest.fixture(params=["sqlite", "redis"])
def havoc(request, tmp_path):
    count, per_second, lease = size(short=(180, 30, 1), full=(10_000, 100, 2))
    pace = {"seed": SEED, "count": count, "per_second": per_second, "lease": lease}
    if request.param == "sqlite":
        with Project(tmp_path, storage="sqlite:///.reach/") as project:
            yield Havoc(project, **pace)
    else:
        server = request.getfixturevalue("own_redis")
        with Proxy(server) as proxy, Project(tmp_path, storage=proxy.url) as project:
            yield Havoc(project, **pace, redis=server, proxy=proxy)


@pytest.mark.timeout(size(short=240, full=1800))
async def test_every_promise_holds_under_every_fault(havoc):
    project, started = havoc.project, time.monotonic()
    await havoc.run()
    async with project.open(apps=[]) as client:
        await until(lambda: not queued(project), within=120)
        seconds = time.monotonic() - started
        await havoc.until_all_serve()
        await until(lambda: len(owners(project)) == 3)  # the dead are forgotten
        await havoc.stop()
        problems, calls = await audit(client, project.folder, havoc.seed, havoc.count)
    assert problems == {}
    assert queued(project) + owners(project) == []
    assert [process.log for process in project.processes if "Traceback" in _log_of(process)] == []
    moves = Counter(move.code for call in calls for move in call.history)
    assert moves["worker_lost"], "no fault has hit a call"
    report(
        "fault run",
        trees=havoc.count,
        calls=len(calls),
        starts=sum(line["event"] == "start" for line in read_ledger(project.folder)),
        seconds=seconds,
        **havoc.faults,
        replies_lost=havoc.proxy.lost if havoc.proxy else 0,
        taken_over=moves["worker_lost"],
        handed_back=moves["handed_back"],
        refused_as_former_owner=sum(_log_of(process).count("no longer this worker's") for process in project.processes),
    )


@pytest.mark.timeout(size(short=240, full=1800))
async def test_signals_sessions_spawns_and_streams_hold_under_every_fault(havoc):
    project, havoc.workload = havoc.project, Workload(orders, ["order", "survey"], customers)
    havoc.count, havoc.per_second = size(short=(80, 15), full=(4000, 40))
    await havoc.run()
    async with project.open(apps=[]) as client:
        await until(lambda: not queued(project), within=120)
        await havoc.until_all_serve()
        await havoc.stop()
        problems, figures = await customers.audit(client, project.folder, havoc.count)
    assert problems == {}
    assert [process.log for process in project.processes if "Traceback" in _log_of(process)] == []
    report("fault run of orders", orders=havoc.count, **figures, **havoc.faults)


@pytest.mark.timeout(240)
async def test_the_audit_fails_when_the_fence_is_broken(redis_project):
    redis_project.app(NO_FENCE)
    havoc = Havoc(redis_project, seed=SEED, count=200, per_second=50, lease=1)
    await havoc.run([havoc.freeze])
    await havoc.stop()  # tasks that a former owner has damaged may never end
    async with redis_project.open(apps=[]) as client:
        problems, _ = await audit(client, redis_project.folder, havoc.seed, havoc.count)
    assert "nothing recorded ran again" in problems
    report("without the fence", **{promise: len(cases) for promise, cases in problems.items()})


def _log_of(process):
    return process.log.read_text() if hasattr(process, "log") else ""
