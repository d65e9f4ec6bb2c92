"""Agents that block, hang or kill their process, and workers that are killed."""

import asyncio
import threading
import time

import pytest

from reach_core import NeedsReview, agent
from tests.faults.sizes import report, size
from tests.support.project import until

APP = """
    import asyncio, os, pathlib, time
    from reach_core import Context, agent

    def note(line):
        with open("notes.txt", "a") as notes:
            notes.write(f"{line} {os.getpid()} {time.time()}\\n")

    @agent
    def blocks_its_thread() -> str:
        note("thread")
        time.sleep(4)
        return "done"

    @agent
    async def blocks_the_loop() -> str:
        note("loop")
        time.sleep(4)
        return "done"

    @agent(timeout=1)
    async def wedges_the_loop(ctx: Context) -> int:
        note("wedged")
        while ctx.attempt == 1 and not pathlib.Path("go").exists():
            time.sleep(0.02)
        return ctx.attempt

    @agent
    async def waits(name: str) -> str:
        note(name)
        while not pathlib.Path("go").exists():
            await asyncio.sleep(0.02)
        return name

    @agent
    def poison(ctx: Context, through_a_child: bool) -> None:
        if through_a_child:  # a plain function stays in memory while it waits, and this lane is claimed last
            return ctx.block_on(ctx.call(poison, False, priority="low"))
        note("poison")
        os._exit(9)

    @agent
    async def bystander(n: int) -> int:
        await asyncio.sleep(0.1)
        return n
"""


@pytest.fixture
def notes(project):
    """Gives the process and time of each execution that noted this word."""
    project.app(APP)
    project.configure(worker={"lease": 1})
    path = project.write("notes.txt", "")
    return lambda word: [
        (int(pid), float(at)) for noted, pid, at in map(str.split, path.read_text().splitlines()) if noted == word
    ]


async def start_workers(project, client, *agents_of_each):
    workers = [project.start("worker", *(f"--agent={name}" for name in names.split())) for names in agents_of_each]

    async def all_are_up():
        return {worker.pid for worker in workers} <= {worker.pid for worker in await client.overview.workers()}

    await until(all_are_up, within=60)
    return workers


async def test_a_call_that_blocks_for_four_leases_runs_once(project, notes):
    async with project.open() as client:
        await start_workers(project, client, *["blocks_its_thread blocks_the_loop"] * 2)
        in_thread = await client.submit("blocks_its_thread")
        await until(lambda: notes("thread"))
        assert [await client.run("blocks_the_loop"), await in_thread.result()] == ["done", "done"]
    assert (len(notes("thread")), len(notes("loop"))) == (1, 1)


async def test_a_loop_that_is_stuck_past_the_timeout_loses_its_call_and_its_late_result(project, notes):
    async with project.open() as client:
        workers = await start_workers(project, client, *["wedges_the_loop"] * 2)
        task = await client.submit("wedges_the_loop")
        assert await task.result(timeout=30) == 2
        project.write("go", "")
        [stuck] = [worker for worker in workers if worker.pid == notes("wedged")[0][0]]
        await until(lambda: "outcome is dropped" in stuck.log.read_text())
        assert await task.results("wedges_the_loop") == [2]


@pytest.mark.timeout(size(short=120, full=400))
async def test_a_killed_worker_s_calls_resume_on_another(project, notes):
    lease, kills = size(short=(1, 1), full=(10, 10))
    project.configure(worker={"lease": lease})
    async with project.open() as client:
        workers = await start_workers(project, client, "waits", "waits")
        tasks, delays = [], []
        for name in map(str, range(kills)):
            tasks.append(await client.submit("waits", name))
            [(owner, _)] = await until(lambda name=name: notes(name))
            await asyncio.sleep(int(name) / kills)  # at each point between two renewals
            next(worker for worker in workers if worker.pid == owner).kill()
            killed_at = time.time()
            [(_, resumed_at)] = await until(lambda name=name: notes(name)[1:], within=60)
            delays.append(resumed_at - killed_at)
            go = project.write("go", "")
            assert await tasks[-1].result(timeout=30) == name
            go.unlink()
            workers += await start_workers(project, client, "waits") if len(tasks) < kills else []
        history = (await tasks[0].trace()).calls[0].history
    assert [move.code for move in history if move.code] == ["worker_lost"]
    report("resuming after a kill", lease=lease, kills=kills, soonest=min(delays), latest=max(delays))


async def test_an_agent_that_kills_its_process_reaches_review_and_its_neighbours_complete(project, notes):
    project.configure(worker={"lease": 0.5})
    command = ["worker", "--agent=poison", "--agent=bystander"]
    async with project.open(agent(name="heir")(lambda: None)) as client:  # a worker that stays up takes over sooner
        neighbours = [await client.submit("bystander", n) for n in range(5)]
        task = await client.submit("poison", True)

        async def is_in_review():
            if all(worker.poll() is not None for worker in project.processes):
                project.start(*command)
            return await client.review.list()

        await until(is_in_review, within=100)
        assert [await each.result(timeout=30) for each in neighbours] == list(range(5))
        parent, child = (await task.trace()).calls
    assert (child.state, child.history[-1].code, child.deaths) == ("manual_review", "worker_lost", 5)
    assert parent.deaths <= 3
    assert len(notes("poison")) <= 5


async def test_hung_functions_go_to_review_use_up_no_slot_and_their_late_results_are_ignored(project):
    release, begun, returned = threading.Event(), [], []
    prompt = agent(name="prompt")(lambda: None)

    @agent(concurrency=10)
    def hangs(n: int) -> int:
        begun.append(n)
        release.wait(120)
        returned.append(n)
        return n

    async with project.open(hangs, prompt, agents={"hangs": {"timeout": 0.2}}) as reach:
        try:
            tasks = [await reach.submit(hangs, n) for n in range(50)]  # more than asyncio's own pool has threads
            for task in tasks:
                with pytest.raises(NeedsReview, match=r"timeout = 0\.2"):
                    await task.result(timeout=30)
            await until(lambda: len(begun) == 50)
            assert returned == []
            await reach.run(prompt, timeout=30)
        finally:
            release.set()
        await until(lambda: len(returned) == 50)
        await reach.run(prompt, timeout=30)
        assert len(await reach.review.list()) == 50
        assert [await task.results(hangs) for task in tasks] == [[]] * 50
