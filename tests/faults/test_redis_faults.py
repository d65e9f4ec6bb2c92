"""Redis goes away, hangs, fills up or forgets, under a worker that stays up."""

import asyncio
import shutil
import signal
import time

import pytest

from reach_core import Context, NotFound, StoreUnavailable, agent
from tests.faults.proxy import Proxy
from tests.faults.sizes import report, size
from tests.support.project import until, until_state


class Gated:
    """An agent whose calls wait until the test opens its gate."""

    def __init__(self, **options):
        self.started, self.finished, self.gate = [], [], asyncio.Event()

        @agent(**options)
        async def gated(n: int) -> int:
            self.started.append(n)
            await self.gate.wait()
            self.finished.append(n)
            return n * 2

        self.agent = gated

    async def start(self, reach, count):
        tasks = [await reach.submit(self.agent, n) for n in range(count)]
        await until(lambda: len(self.started) == count)
        return tasks


async def results(tasks):
    return await asyncio.gather(*(task.result(timeout=30) for task in tasks))


@pytest.mark.timeout(size(short=120, full=300))
async def test_work_that_finishes_while_redis_is_down_is_held_and_committed_afterwards(redis_project, own_redis):
    seconds, lease = size(short=(3, 2), full=(60, 10))
    work = Gated()
    redis_project.configure(worker={"lease": lease})
    async with redis_project.open(work.agent) as reach, redis_project.open(work.agent):
        tasks = await work.start(reach, 150)
        own_redis.kill()
        down_at = time.monotonic()
        work.gate.set()
        with pytest.raises(StoreUnavailable, match=f"cannot reach Redis at .*{own_redis.port}"):
            await reach.submit(work.agent, -1)
        refused_after = time.monotonic() - down_at
        await asyncio.sleep(seconds - refused_after)
        own_redis.start()
        back_at = time.monotonic()
        assert await results(tasks) == [n * 2 for n in range(150)]
        committed_after = time.monotonic() - back_at
        assert len(await reach.tasks(limit=200)) == 150
    assert sorted(work.started) == list(range(150))
    report("Redis down", seconds=seconds, submit_refused_after=refused_after, committed_after=committed_after)


async def test_a_full_redis_refuses_submits_and_takes_finished_work_once_it_has_room(redis_project, own_redis):
    work = Gated()
    async with redis_project.open(work.agent) as reach:
        tasks = await work.start(reach, 20)
        with own_redis.admin() as admin:
            admin.config_set("maxmemory", 1)
            before = admin.keys()
            work.gate.set()
            with pytest.raises(StoreUnavailable, match="is full"):
                await reach.submit(work.agent, -1)
            assert (len(work.finished), sorted(admin.keys())) == (20, sorted(before))
            admin.config_set("maxmemory", 0)
        assert await results(tasks) == [n * 2 for n in range(20)]
        assert len(await reach.tasks()) == 20
    assert work.started == list(range(20))


async def test_a_redis_that_hangs_for_longer_than_the_lease_costs_live_workers_no_call(redis_project, own_redis):
    work = Gated(concurrency=5)
    redis_project.configure(worker={"lease": 2})
    async with redis_project.open(work.agent) as reach, redis_project.open(work.agent), redis_project.open(work.agent):
        tasks = await work.start(reach, 15)
        await asyncio.sleep(2)  # until each of them is ready to take over
        own_redis.process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(2.5)
        own_redis.process.send_signal(signal.SIGCONT)
        await asyncio.sleep(0.5)
        work.gate.set()
        await results(tasks)
    assert sorted(work.started) == list(range(15))


async def test_an_outage_is_not_held_against_an_agent_s_timeout(redis_project, own_redis):
    started, down = [], asyncio.Event()

    @agent(timeout=2, concurrency=300)
    async def reader(ctx: Context, n: int) -> int:
        started.append(n)
        await down.wait()
        await (ctx.step(abs, n) if n % 2 else ctx.results(reader))
        await asyncio.sleep(0.2)
        return n

    async with redis_project.open(reader) as reach:
        tasks = await asyncio.gather(*(reach.submit(reader, n) for n in range(20)))
        await until(lambda: len(started) == 20)
        own_redis.kill()
        down.set()
        await asyncio.sleep(3)
        own_redis.start()
        assert await results(tasks) == list(range(20))


async def test_workers_recover_quietly_when_redis_comes_back_empty(redis_project, own_redis):
    redis_project.write(
        "served.py",
        """
        import asyncio
        from reach_core import agent

        @agent
        async def nap(seconds: float) -> str:
            await asyncio.sleep(seconds)
            return "awake"
        """,
    )
    redis_project.configure(apps=["served.py"], log_level="warning", worker={"lease": 3})
    worker = redis_project.start("worker", "--agent=nap", "--concurrency=50")
    async with redis_project.open(apps=[]) as client:  # so it knows only the agents that are published
        await until(client.overview.workers)
        tasks = [await client.submit("nap", 600) for _ in range(50)]
        await until_state(tasks[-1], "processing")
        waiting = asyncio.ensure_future(tasks[0].result())
        own_redis.kill()
        shutil.rmtree(own_redis.directory)
        own_redis.start()
        with pytest.raises(NotFound, match=f"{tasks[0].id} is no longer in the store"):
            await asyncio.wait_for(waiting, 30)
    async with redis_project.open(apps=[]) as client:
        await until(client.overview.workers)
        assert await client.run("nap", 0, timeout=30) == "awake"  # though the vanished calls had every slot
    assert worker.poll() is None
    assert len(worker.log.read_text().splitlines()) <= 5


async def test_a_worker_goes_on_from_what_redis_has_kept_when_its_latest_writes_are_lost(redis_project, own_redis):
    """As after a failover to a replica that lagged, or a power cut under `appendfsync everysec`."""
    work, child_gate, children = Gated(), asyncio.Event(), []

    @agent
    async def child() -> str:
        children.append(1)
        await child_gate.wait()
        return "done"

    @agent
    async def parent(ctx: Context) -> str:
        await work.gate.wait()
        return await ctx.call(child)

    kept = redis_project.folder / "kept"
    async with redis_project.open(work.agent, parent, child, worker={"lease": 2}) as reach:
        [finished], waiting = await work.start(reach, 1), await reach.submit(parent)
        await until_state(waiting, "processing")
        shutil.copytree(own_redis.directory, kept)
        work.gate.set()
        await finished.result()
        await until(lambda: children)
        own_redis.kill()
        own_redis.directory = kept
        own_redis.start()
        await until(lambda: len(children) == 2)
        child_gate.set()
        assert await results([finished, waiting]) == [0, "done"]


@pytest.mark.parametrize("worker_dies", [False, True])
async def test_a_call_whose_pending_entry_is_deleted_still_runs(redis_project, own_redis, worker_dies):
    redis_project.app(
        """
        import asyncio, pathlib
        from reach_core import Context, agent

        @agent
        async def patient(ctx: Context) -> int:
            while not pathlib.Path("go").exists():
                await asyncio.sleep(0.02)
            return ctx.attempt
        """
    )
    redis_project.configure(worker={"lease": 2})
    worker = redis_project.start("worker", "--agent=patient")
    async with redis_project.open() as client:
        task = await client.submit("patient")
        await until_state(task, "processing")
        with own_redis.admin() as admin:
            [stream] = admin.keys("*:queue:patient:*")
            [pending] = admin.xpending_range(stream, "workers", "-", "+", 9)
            assert admin.xdel(stream, pending["message_id"]) == 1
            if worker_dies:
                worker.kill()
                worker.wait()
                redis_project.start("worker", "--agent=patient")
            redis_project.write("go", "")
            assert await task.result(timeout=30) == 1 + worker_dies
            await until(lambda: not admin.keys("*:queue:*"))


async def test_a_submit_whose_reply_is_lost_makes_one_task(redis_project, own_redis):
    echo = agent(name="echo")(lambda n: n)
    with Proxy(own_redis) as proxy:
        async with redis_project.open(echo, storage=proxy.url) as reach:
            await reach.run(echo, 0)
            proxy.lose_replies(3, to=b"tasks:agent:echo")
            assert await reach.run(echo, 1, timeout=30) == 1
            assert (proxy.lost, len(await reach.tasks())) == (3, 2)


async def test_a_submit_that_got_no_answer_does_not_claim_that_nothing_was_stored(redis_project, own_redis):
    echo = agent(name="echo")(lambda n: n)
    with Proxy(own_redis) as proxy:
        async with redis_project.open(storage=proxy.url) as client:
            await client.submit(echo, 0)
            proxy.lose_replies(1000, to=b"tasks:agent:echo")
            with pytest.raises(StoreUnavailable, match="may not have been accepted"):
                await client.submit(echo, 1, key="one")
            proxy.lose_replies(0)
            stored = await client.find("echo", "one")
            assert (await client.submit(echo, 1, key="one")).id == stored.id


async def test_a_redis_that_is_still_loading_is_unavailable_and_not_misconfigured(redis_project, own_redis):
    """While it replays its log, Redis reports that it has none."""
    with own_redis.admin() as admin:
        writes = admin.pipeline(transaction=False)
        for n in range(5000):
            writes.set(n, n)
        writes.execute()
    own_redis.args += ["--key-load-delay", "200"]

    async def is_refused_while_it_loads():
        own_redis.kill()
        starting, refusals = asyncio.ensure_future(asyncio.to_thread(own_redis.start)), set()
        try:
            while not starting.done():
                try:
                    async with redis_project.open():
                        pass
                except StoreUnavailable as error:
                    refusals.add(str(error).lower())
        finally:
            await starting
        return any("loading" in refusal for refusal in refusals)

    await until(is_refused_while_it_loads)  # loading takes a second, which a busy machine can miss
