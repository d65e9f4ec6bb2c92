"""Signals, streams, sessions, spawns, approvals and lists, at a usual size and at ten times that.

One `reach worker` serves. The work is driven from Python, and from the command line and over HTTP where they can.
"""

import json
from collections.abc import Awaitable, Callable
from functools import partial

from benchmarks import agents
from benchmarks.console import console
from benchmarks.probe import Figure, Figures, Probe
from benchmarks.processes import output
from benchmarks.project import REACH, in_batches, project, worker
from benchmarks.workloads import elapsed, expect, p50
from reach_core import Reach


async def small_and_large(label: str, job: Callable[[int], Awaitable[None]], size: int) -> list[Figure]:
    """`label` has a place for the size."""
    await job(size)
    return [Figure(label.format(f"{n:,}"), await elapsed(partial(job, n)), "s") for n in (size, 10 * size)]


async def signals(system: str, scale: float) -> Figures:
    async def add_up(send: Callable[[str, int], Awaitable[object]], count: int) -> None:
        task = await reach.submit(agents.adder, count)
        for number in range(count):
            await send(task.id, number)
        expect(await task.result(), sum(range(count)))

    async def from_python(id: str, number: int) -> None:
        await reach.task(id).send("add", number)

    async def over_http(id: str, number: int) -> None:
        (await http.post(f"/api/tasks/{id}/signals/add", json=number)).raise_for_status()

    async def by_command(id: str, number: int) -> None:
        await output(REACH, "send", id, "add", str(number))

    with project(system):
        async with worker() as (reach, _), console() as http:
            for how, send in [("from Python", from_python), ("over HTTP", over_http)]:
                for figure in await small_and_large(f"{{}} signals to one task, {how}", partial(add_up, send), 100):
                    yield figure
            yield Figure("`reach send`", await elapsed(partial(add_up, by_command, 1)), "s")


async def streams(system: str, scale: float) -> Figures:
    async def follow(read: Callable[[str], Awaitable[list[object]]], count: int) -> None:
        task = await reach.submit(agents.emitter, count)
        expect((await read(task.id))[:-1], list(range(count)))  # the last event is the end

    async def from_python(id: str) -> list[object]:
        return [event.data async for event in reach.task(id).stream()]

    async def over_http(id: str) -> list[object]:
        lines = (await http.get(f"/api/tasks/{id}/stream")).raise_for_status().text.splitlines()
        return [json.loads(line.removeprefix("data:"))["data"] for line in lines if line.startswith("data:")]

    async def by_command(id: str) -> list[object]:
        return [json.loads(line)["data"] for line in (await output(REACH, "watch", id, "--json")).splitlines()]

    with project(system):
        async with worker() as (reach, _), console() as http:
            for how, read in [("from Python", from_python), ("over HTTP", over_http), ("by `reach watch`", by_command)]:
                for figure in await small_and_large(f"{{}} events, read {how}", partial(follow, read), 1000):
                    yield figure


async def tasks(system: str, scale: float) -> Figures:
    async def turns(count: int) -> None:
        line = await in_batches(partial(reach.submit, agents.same, session="ann"), range(count))
        expect(await line[-1].result(), count - 1)

    async def spawns(count: int) -> None:
        ids = await reach.run(agents.spawner, count)
        expect(await in_batches(lambda id: reach.task(id).result(), ids), list(range(count)))

    async def approvals(approve: Callable[[str], Awaitable[object]], count: int) -> None:
        for number in range(count):
            task = await reach.submit(agents.guarded, number)
            await anext(aiter(task.stream()))  # which says that it is in review
            await approve(task.id)
            expect(await task.result(wait_for_review=True), number)

    async def over_http(id: str) -> None:
        (await http.post(f"/api/review/{id}/approve", json={})).raise_for_status()

    with project(system):
        async with worker() as (reach, _), console() as http:
            jobs = {
                "{} tasks of one session": (turns, 100),
                "{} spawned tasks": (spawns, 100),
                "{} approvals in turn, from Python": (partial(approvals, reach.review.approve), 10),
                "{} approvals in turn, over HTTP": (partial(approvals, over_http), 10),
            }
            for label, (job, size) in jobs.items():
                for figure in await small_and_large(label, job, size):
                    yield figure


async def listing(system: str, scale: float) -> Figures:
    async def by_state() -> None:
        expect(await reach.tasks(state="processing") + await reach.tasks(state="suspended"), [])

    async def by_label() -> None:
        expect(len(await reach.tasks(labels={"tenant": "rare"})), 1)

    async def over_http() -> None:
        expect(len((await http.get("/api/tasks", params={"label": "tenant=rare"})).json()), 1)

    async def by_command() -> None:
        expect(json.loads(await output(REACH, "tasks", "--state", "processing", "--json")), [])

    looks = {
        "the running and the waiting ones": by_state,
        "the one with a label": by_label,
        "that one over HTTP": over_http,
        "the running ones by `reach tasks`": by_command,
    }
    size = max(100, round(10_000 * scale))
    with project(system):
        async with Reach() as reach, console() as http:
            await reach.submit(agents.same, 0, labels={"tenant": "rare"})
            for more, queued in [(size, size), (9 * size, 10 * size)]:
                await in_batches(partial(reach.submit, agents.same, labels={"tenant": "common"}), range(more))
                for what, look in looks.items():
                    yield Figure(f"Among {queued:,} queued tasks, listing {what}", await p50(look, 0.2), "s")


PROBES = [Probe(signals), Probe(streams), Probe(tasks), Probe(listing, timeout=200)]
