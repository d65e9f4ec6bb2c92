"""Workers say who they are and what they serve, so that senders can check names and people can see who is up."""

from __future__ import annotations

import asyncio
import os
import socket
import time
from collections import Counter
from typing import TYPE_CHECKING, Any

from msgspec import Struct, json

from reach_core.config import Lane
from reach_core.engine.session import Session
from reach_core.protocol import keys
from reach_core.protocol.records import encode
from reach_core.storage import Change, Delete, Equals, Put, When

if TYPE_CHECKING:
    from reach_core.agents.agent import Agent
    from reach_core.engine.worker import Worker

_LONGEST_BEAT = 2


class WorkerStatus(Struct, kw_only=True):
    """A worker's latest report."""

    id: str
    host: str
    pid: int
    started_at: float
    seen_at: float
    expires_at: float
    lanes: list[Lane]
    agents: dict[str, int]
    """The slots of each agent it serves."""
    running: dict[Lane, int]
    waiting: dict[Lane, int]
    fullest: float
    """The share of slots in use, for the agent with the highest."""
    cpu: float
    """The share of one core that its process used since the report before."""
    escalators: list[str]


_read_status = json.Decoder(WorkerStatus).decode


async def live_workers(session: Session) -> list[WorkerStatus]:
    [record] = await session.store.read([keys.WORKERS])
    return [status for status in map(_read_status, record.values()) if status.expires_at > session.now()]


class Presence:
    def __init__(self, worker: Worker, agents: list[Agent[Any, Any]]) -> None:
        self._worker = worker
        self._session = session = worker.runtime.session
        self._agents = agents
        self._started_at = session.now()
        self._measured = time.monotonic(), time.process_time()
        self._last: bytes | None = None
        self._beat = min(session.lease / 3, _LONGEST_BEAT)
        self.leads = False
        """Whether this worker does what one worker at a time should: deliver notices, and tidy up."""

    async def keep_reporting(self) -> None:
        while True:
            await asyncio.sleep(self._beat)
            await self.report(patient=True)

    async def report(self, *, patient: bool = False) -> None:
        session, status = self._session, encode(self._status())
        change = Change(
            [Equals(keys.WORKERS, session.owner, self._last)], [Put(keys.WORKERS, {session.owner: status})], []
        )
        # Refused, the last report is gone: the store has come back empty, or this worker was taken for dead.
        if not self._last or await session.send_now(change, patient=patient) is not None:
            await session.send_now(Change([], change.operations + self._publication(), []), patient=patient)
        self._last = status
        await self.elect()

    async def elect(self) -> None:
        """The oldest worker leads, but one with escalators of its own goes before one that would only log."""
        session = self._session
        [record] = await session.read([keys.WORKERS])
        statuses = {id: _read_status(raw) for id, raw in record.items()}
        live = [status for status in statuses.values() if status.expires_at > session.now()]
        leader = min(live, key=lambda status: (not status.escalators, status.started_at, status.id), default=None)
        self.leads = bool(leader and leader.id == session.owner)
        if self.leads and (dead := statuses.keys() - {status.id for status in live}):
            removals = [When([Equals(keys.WORKERS, id, record[id])], [Delete(keys.WORKERS, [id])]) for id in dead]
            await session.send_now(Change([], [*removals], []), patient=True)

    def leave(self) -> None:
        self._session.send_now(Change([], [Delete(keys.WORKERS, [self._session.owner])], []), patient=True)

    def _publication(self) -> list[Put]:
        directory = self._worker.runtime.directory
        profiles = {agent.name: encode(directory.profile(agent, schemas=True)) for agent in self._agents}
        versions = {
            f"{name}|{service.versions[lane]}": encode(description | {"published_at": self._started_at})
            for name, service in self._worker.services.items()
            for lane, description in service.descriptions.items()
        }
        return [Put(key, fields) for key, fields in ((keys.AGENTS, profiles), (keys.VERSIONS, versions)) if fields]

    def _status(self) -> WorkerStatus:
        worker, session = self._worker, self._session
        before, self._measured = self._measured, (time.monotonic(), time.process_time())
        runs = Counter((bool(run.activity.idle_since), run.call.lane) for run in worker.runs.values())
        return WorkerStatus(
            id=session.owner,
            host=socket.gethostname(),
            pid=os.getpid(),
            started_at=self._started_at,
            seen_at=session.now(),
            expires_at=session.now() + session.lease + self._beat,
            lanes=list(worker.lanes),
            agents={name: service.concurrency for name, service in worker.services.items()},
            running={lane: runs[False, lane] for lane in worker.lanes},
            waiting={lane: runs[True, lane] for lane in worker.lanes},
            fullest=max((1 - s.slots.free / s.concurrency for s in worker.services.values()), default=0),
            cpu=(self._measured[1] - before[1]) / max(self._measured[0] - before[0], 0.1),
            escalators=list(worker.runtime.config.escalation),
        )
