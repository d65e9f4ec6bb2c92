"""What workers publish about themselves: that they are alive, and which agents they serve."""

import asyncio
from collections.abc import Container, Iterable
from time import monotonic
from typing import Any

from msgspec import Struct, json

from reach_core.calls.connection import Connection
from reach_core.config import Lane
from reach_core.protocol import keys
from reach_core.storage import Change, Delete, Equals, Operation, Put, When

REPORT_EVERY = 2
"""The longest pause between two reports of a worker."""
_ANSWER_WITHIN = REPORT_EVERY + 0.5  # so a worker that misses the hint of a roll call is still in time
_LOOK_EVERY = 0.025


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
    resting: dict[str, int] = {}
    """By `AGENT:LANE`, the calls in its memory that wait for a child, a person or a time, and so are no backlog."""
    groups: list[str] = []
    """Those of its agents whose inner agents it serves as soon as one of them is called."""
    for_own_tasks: list[tuple[str, Lane]] = []
    """The agents and lanes of a worker that serves only its own tasks. Its `agents` and `lanes` are then empty."""


read_status = json.Decoder(WorkerStatus).decode


async def live_workers(connection: Connection) -> list[WorkerStatus]:
    [record] = await connection.store.read([keys.WORKERS])
    return [status for status in map(read_status, record.values()) if status.expires_at > connection.now()]


async def roll_call(connection: Connection) -> list[WorkerStatus]:
    """Ask the workers to report now, and return those that do. One that has just died still counts as live."""
    before = {worker.id: worker.seen_at for worker in await live_workers(connection)}
    await connection.send_now(Change([], [], [keys.WORKERS]))
    deadline = monotonic() + _ANSWER_WITHIN
    while True:
        live = await live_workers(connection)
        answered = [worker for worker in live if worker.seen_at != before.get(worker.id)]
        if len(answered) == len(live) or monotonic() > deadline:
            return answered
        await asyncio.sleep(_LOOK_EVERY)


class Served(Container[tuple[str, str]]):
    """What some workers serve between them. Ask it `(agent, lane) in served`; it is false if they serve nothing.

    `own_worker` is one that has made a task its own, when the question is about that task.
    """

    def __init__(self, workers: Iterable[WorkerStatus], own_worker: str = "") -> None:
        self._queues: set[tuple[str, str]] = set()
        self._groups: set[str] = set()
        for worker in workers:
            self._queues.update((agent, lane) for agent in worker.agents for lane in worker.lanes)
            self._groups.update(worker.groups)
            if worker.id == own_worker:
                self._queues.update(worker.for_own_tasks)

    def __contains__(self, queue: Any) -> bool:
        agent, lane = queue
        group = agent.partition(".")[0]  # whoever serves a group discovers its inner agents when one is called
        return queue in self._queues or (group in self._groups and (group, lane) in self._queues)

    def __bool__(self) -> bool:
        return bool(self._queues)


def registration(owner: str, status: bytes, profiles: dict[str, bytes], versions: dict[str, bytes]) -> Change:
    records = {keys.WORKERS: {owner: status}, keys.AGENTS: profiles, keys.VERSIONS: versions}
    return Change([], [Put(key, fields) for key, fields in records.items() if fields], [])


def next_report(owner: str, previous: bytes, status: bytes) -> Change:
    """Refused if the previous report is gone: the store came back empty, or the worker was taken for dead."""
    return Change([Equals(keys.WORKERS, owner, previous)], [Put(keys.WORKERS, {owner: status})], [])


def removal(reports: dict[str, bytes]) -> Change:
    """Remove these workers' reports, except those that have been renewed since they were read."""
    operations: list[Operation] = [
        When([Equals(keys.WORKERS, owner, report)], [Delete(keys.WORKERS, [owner])])
        for owner, report in reports.items()
    ]
    return Change([], operations, [])


def departure(owner: str) -> Change:
    return Change([], [Delete(keys.WORKERS, [owner])], [])
