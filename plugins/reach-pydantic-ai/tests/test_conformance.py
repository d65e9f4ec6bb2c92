"""Pydantic AI's own suite, on the real engine. A recovery is the replay that follows a worker's end."""

import asyncio

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun
from reach_pydantic_ai import ReachDurability

from reach_core import agent
from reach_core.extend import Host, keys
from reach_core.protocol.journal import read_entries
from reach_core.testing import Sandbox


class Engine:
    name = "Agent-Reach"

    def __init__(self, project):
        self.project = project

    def durability(self):
        return ReachDurability()

    async def run(self, subject, prompt):
        """The worker stops just before the call returns."""
        self.subject, self.prompt = subject, prompt
        has_run = asyncio.Event()

        async def hang():
            has_run.set()
            await asyncio.Future()

        async with self.project.open(self.workflow(then=hang), worker={"drain": 0}) as reach:
            task = await reach.submit("workflow")
            await has_run.wait()
            return await self.report(reach, task)

    async def recover(self, run, *, after=None):
        if after is None:
            async with self.project.open(self.workflow()) as reach:
                await (task := reach.task(run.id)).result()
                return await self.report(reach, task)
        async with Sandbox(self.workflow()) as reach:
            reach.crash("workflow", after=after)
            await (task := await reach.submit("workflow")).result()
            assert self.starts == 2
            return await self.report(reach, task)

    def workflow(self, then=None):
        self.starts = 0

        @agent
        async def workflow() -> None:
            self.starts += 1
            try:
                self.output = (await self.subject.run(self.prompt)).output
            except Exception as error:
                self.output = error
            if then:
                await then()

        return workflow

    async def report(self, reach, task):
        [journal] = await Host(reach).store.read([keys.journal(task.id)])
        entries = read_entries(journal)
        units = [entry.target for entry in entries if entry.value is not None]
        return EngineRun(task.id, self.output, units, failed=[entry.target for entry in entries if entry.error])


class TestReach(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, sqlite_project):
        return Engine(sqlite_project)
