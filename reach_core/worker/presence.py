"""Workers say who they are and what they serve, so that senders can check names and people can see who is up."""

import asyncio
import os
import socket
import time
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from reach_core.agents.agent import Agent
from reach_core.calls import workers
from reach_core.calls.runtime import Runtime
from reach_core.calls.workers import WorkerStatus
from reach_core.config import Lane
from reach_core.protocol import keys
from reach_core.protocol.records import encode
from reach_core.run.run import Run
from reach_core.storage import Change
from reach_core.worker.served import ServedAgent


class Presence:
    def __init__(
        self,
        runtime: Runtime,
        agents: list[Agent[Any, Any]],
        served: dict[str, ServedAgent],
        runs: dict[str, Run],
        lanes: Collection[Lane],
        *,
        takes_any_task: bool,
    ) -> None:
        self._runtime = runtime
        self._connection = connection = runtime.connection
        self._agents = agents
        self._served = served
        self._runs = runs
        self._lanes = lanes
        self._takes_any_task = takes_any_task
        self._has_new_agents = False
        self._is_called = asyncio.Event()
        self._started_at = connection.now()
        self._measured = time.monotonic(), time.process_time()
        self._last_report: bytes | None = None
        self._pause = min(connection.lease / 3, workers.REPORT_EVERY)
        self.leads = False
        """Whether this worker does what one worker at a time should, such as retention."""

    async def keep_reporting(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._pause):
                    await self._is_called.wait()
            self._is_called.clear()
            await self.report(patient=True)

    def add_agents(self, agents: Sequence[Agent[Any, Any]]) -> None:
        """Have the next report publish these too, and make it now."""
        self._agents = [*self._agents, *agents]
        self._has_new_agents = True
        self._is_called.set()

    def hear_roll_call(self, topics: Sequence[str]) -> None:
        if keys.WORKERS in topics:
            self._is_called.set()

    async def report(self, *, patient: bool = False) -> None:
        connection, status, is_known = self._connection, encode(self._status()), False
        if self._last_report:
            change = workers.next_report(connection.owner, self._last_report, status)
            is_known = await connection.send_now(change, patient=patient) is None
        if not is_known or self._has_new_agents:
            self._has_new_agents = False
            await connection.send_now(self._registration(status), patient=patient)
        self._last_report = status
        await self.elect()

    async def elect(self) -> None:
        """The oldest worker leads."""
        connection = self._connection
        [reports] = await connection.read([keys.WORKERS])
        live = [status for status in map(workers.read_status, reports.values()) if status.expires_at > connection.now()]
        leader = min(live, key=lambda status: (status.started_at, status.id), default=None)
        self.leads = bool(leader and leader.id == connection.owner)
        if self.leads and (dead := reports.keys() - {status.id for status in live}):
            await connection.send_now(workers.removal({id: reports[id] for id in dead}), patient=True)

    def leave(self) -> None:
        self._connection.send_now(workers.departure(self._connection.owner), patient=True)

    def _registration(self, status: bytes) -> Change:
        directory = self._runtime.directory
        profiles = {agent.name: encode(directory.profile(agent, schemas=True)) for agent in self._agents}
        versions = {
            f"{name}|{served.versions[lane]}": encode(description | {"published_at": self._started_at})
            for name, served in self._served.items()
            for lane, description in served.descriptions.items()
        }
        return workers.registration(self._connection.owner, status, profiles, versions)

    def _status(self) -> WorkerStatus:
        connection = self._connection
        (wall_before, cpu_before), self._measured = self._measured, (time.monotonic(), time.process_time())
        wall, cpu = self._measured
        waiting = Counter(run.call.lane for run in self._runs.values() if run.slot.idle_since)
        running = Counter(run.call.lane for run in self._runs.values() if not run.slot.idle_since)
        resting = Counter(f"{run.call.agent}:{run.call.lane}" for run in self._runs.values() if run.slot.is_resting)
        status = WorkerStatus(
            id=connection.owner,
            host=socket.gethostname(),
            pid=os.getpid(),
            started_at=self._started_at,
            seen_at=connection.now(),
            expires_at=connection.now() + connection.lease + self._pause,
            lanes=list(self._lanes),
            agents={name: served.concurrency for name, served in self._served.items()},
            running={lane: running[lane] for lane in self._lanes},
            waiting={lane: waiting[lane] for lane in self._lanes},
            fullest=max((1 - each.slots.free / each.concurrency for each in self._served.values()), default=0),
            cpu=(cpu - cpu_before) / max(wall - wall_before, 0.1),
            escalators=list(self._runtime.config.escalation),
            resting=resting,
            groups=[name for name, served in self._served.items() if served.agent.discover],
        )
        if not self._takes_any_task:
            status.for_own_tasks = [(agent, lane) for agent in status.agents for lane in status.lanes]
            status.agents, status.lanes = {}, []
        return status
