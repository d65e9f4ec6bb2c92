"""A group's inner agents are discovered when one of them is first needed."""

import asyncio

import pytest

from reach_core import Agent, Context, UnknownAgent, agent, hookimpl
from tests.support.project import until

SCHEMA = {"type": "integer", "description": "Any whole number"}


class Sums:
    """A plugin with the group `sums`."""

    def __init__(self):
        self.discoveries = 0
        self.is_down = False

    async def discover(self):
        self.discoveries += 1
        if self.is_down:
            raise ConnectionError("it is down")
        return [Agent(lambda n: 2 * n, name="sums.double", input=int, input_schema=SCHEMA)]

    @hookimpl
    def reach_agents(self):
        return [Agent(lambda: None, name="sums", discover=self.discover)]


@agent
async def doubles(ctx: Context, count: int) -> list[int]:
    return await ctx.gather(*(ctx.call("sums.double", n) for n in range(count)))


async def test_inner_agents_are_discovered_once_at_first_use(project):
    sums = Sums()
    async with project.open(doubles, "sums", plugins=[sums]) as reach:
        assert await reach.run(doubles, 0) == []
        assert sums.discoveries == 0
        assert await reach.run(doubles, 3) == [0, 2, 4]
        assert (await reach.describe("sums")).inner == ("sums.double",)
        with pytest.raises(UnknownAgent, match=r"did you mean 'sums\.double'"):
            await reach.run("sums.duble", 1)
        assert sums.discoveries == 1


async def test_a_worker_discovers_for_another_process_and_outlasts_a_failure(project):
    sums = Sums()
    sums.is_down = True
    async with project.open(plugins=[Sums()]) as client:
        task = await client.submit("sums.double", 4)
        async with project.open(doubles, "sums.double", plugins=[sums]) as worker:
            await until(lambda: sums.discoveries)
            assert await worker.run(doubles, 0) == []
            assert (await task.status()).reason == ""  # and not that nobody serves it
            assert ("sums.double", "normal") in await client.overview.served()
            sums.is_down = False
            assert await task.result() == 8
            async with project.open() as stranger:
                await until(lambda: _knows_inner_agents(stranger))
                assert (await stranger.describe("sums.double")).input_schema == SCHEMA


async def test_a_worker_for_its_own_tasks_serves_inner_agents(project):
    async with project.open(plugins=[Sums()]) as reach:
        await reach.serve([doubles, "sums"], tasks=[])
        assert await asyncio.wait_for(reach.run(doubles, 2), 20) == [0, 2]


async def test_it_discovers_nothing_for_the_calls_of_others(project):
    sums = Sums()
    async with project.open(plugins=[Sums()]) as other, project.open(plugins=[sums]) as reach:
        await other.submit("sums.double", 4)
        await reach.serve([doubles, "sums"], tasks=[])
        assert await reach.run(doubles, 0) == []
        assert sums.discoveries == 0


async def _knows_inner_agents(reach):
    return (await reach.describe("sums")).inner
