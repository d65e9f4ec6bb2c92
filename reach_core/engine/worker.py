"""Serves agents: starts a run for each call that it claims, and watches over the runs until it stops."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Collection, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

from reach_core.agents.agent import Agent
from reach_core.agents.directory import AgentRef, Target
from reach_core.config import LANES, Lane
from reach_core.engine.claiming import Claiming
from reach_core.engine.commit import Commit
from reach_core.engine.lease import Lease
from reach_core.engine.presence import Presence
from reach_core.engine.run import ALONE_AFTER, Run
from reach_core.engine.runtime import Runtime
from reach_core.engine.service import Service
from reach_core.engine.session import resolve
from reach_core.engine.threads import Threads
from reach_core.escalation.courier import Courier
from reach_core.logs import get_logger
from reach_core.models.registry import Models
from reach_core.protocol import keys
from reach_core.protocol.records import Call, read_call
from reach_core.protocol.states import State
from reach_core.storage import EVERYTHING, LEASE, Claim, Dequeue, Enqueue
from reach_core.upkeep.chores import Chores
from reach_core.upkeep.rounds import Rounds

_TICK = 0.05
_FLUSH_WITHIN = 5


class Worker:
    """Without agents, it only does the engine's chores, for a client that waits where no worker may be running."""

    def __init__(
        self,
        runtime: Runtime,
        agents: list[Agent[Any, Any]],
        *,
        lanes: Collection[Lane] = LANES,
        concurrency: int | None = None,
        new_tasks: Collection[str] | None = None,
    ) -> None:
        self.runtime = runtime
        self.lanes = lanes
        self.loop = asyncio.get_running_loop()
        self.log = get_logger()
        self.runs: dict[str, Run] = {}
        self.is_draining = False
        self.threads = Threads()
        self.chores = Chores(runtime)
        self.models = Models(runtime, check=bool(agents))
        self.services = {
            agent.name: Service(
                agent,
                runtime.config,
                lanes=lanes,
                new_tasks=new_tasks is None or agent.name in new_tasks,
                concurrency=concurrency,
                on_free=lambda: self._claiming.nudge(),
            )
            for agent in agents
            if not agent.stages
        }
        _ = runtime.observers  # so that their settings are checked, and they are up, before the first call
        self._session = runtime.session
        self._lease = Lease(runtime.session)
        self._claiming = Claiming(self)
        self._presence = Presence(self, agents) if agents else None
        self._courier = Courier(runtime, self._presence) if self._presence else None
        self._vouched = 0.0
        self._suspects: deque[tuple[Service, Claim, Call]] = deque()
        self._alone: set[Run] = set()
        self._rest: asyncio.Future[None] | None = None
        self._duties: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        session, duties = self._session, [self._supervise, Rounds(self.runtime, self._lease, self._presence).run]
        if self._presence and self._courier:
            await self._presence.report()
            duties += [self._presence.keep_reporting, self._courier.run]
        self._lease.start()
        session.listen(self._hear)
        session.listen(self._claiming.hear)
        session.claimer = self._claiming
        self._duties = [session.spawn(duty()) for duty in duties]
        session.poke()

    async def stop(self, drain: float) -> None:
        """Claim no more, let running calls finish for up to `drain` seconds, and hand back the rest."""
        self.is_draining = True
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(drain):
                    while self.runs:
                        await asyncio.sleep(0.005)
        finally:
            for run in list(self.runs.values()):
                run.hand_back()
            while self._suspects:
                self._put_back(self._suspects.popleft()[1])
            await self._wind_down()

    async def resolve(self, agent: AgentRef) -> Target:
        directory = self.runtime.directory
        return directory.cached(agent) or await self._session.patiently(lambda: directory.resolve(agent))

    def forget(self, run: Run) -> None:
        del self.runs[run.key]
        self._alone.discard(run)
        self._claiming.nudge()

    def log_move(self, call: Call, outcome: int | Exception | None) -> None:
        move = call.history[-1]
        ids = {"task_id": call.task_id, "message_id": call.message_id, "agent_name": call.agent}
        if outcome is not None:
            self.log.info("call is no longer this worker's, so its outcome is dropped", **ids)
        elif move.state is State.COMPLETED:
            self.log.info("call completed", **ids, attempts=call.attempts, seconds=round(call.own_time, 6))
        else:  # not the reason, which may quote a payload
            log = self.log.info if move.state is State.SUSPENDED and move.code != "error" else self.log.warning
            log(f"call {move.state}", **ids, attempts=call.attempts, code=move.code)

    # Taking calls on.

    @property
    def is_quarantined(self) -> bool:
        """Whether a call that may have killed workers is running alone, or waits to."""
        return bool(self._suspects) or any(not run.activity.idle_since for run in self._alone)

    def accept(self, claim: Claim, service: Service | None) -> None:
        if self.is_draining:
            return self._put_back(claim)
        if not service:
            return self.chores.start(claim, self._claiming.nudge)
        if former := self.runs.get(claim.key):
            former.drop()
        call = read_call(claim.record[keys.CALL]) if keys.CALL in claim.record else None
        if not call or call.state not in (State.DISPATCHED, State.SUSPENDED):
            self._recover_stray(claim, call)
        elif call.ttl_seconds and not call.attempts and self._session.now() > call.created_at + call.ttl_seconds:
            commit = self._fenced(claim)
            commit.release(call, waited=False)
            commit.expire(call)
            commit.send()
        elif call.deaths >= ALONE_AFTER:
            self._suspects.append((service, claim, call))
        else:
            self._start(service, claim, call)
        return None

    def start_over(self, claims: list[Claim]) -> None:
        """The store may show calls as held that this worker has finished, and lack what the others have recorded.

        Under a new name the old lease lapses, so all of them are taken over, and replay from what the store has kept.
        """
        self.log.warning("the store has lost its latest writes; calls in progress go on from what it has kept")
        for run in list(self.runs.values()):
            run.drop()
        for claim in claims:
            self._put_back(claim)
        self._suspects.clear()
        self._session.rename()

    def _start(self, service: Service, claim: Claim, call: Call) -> Run:
        self.runs[claim.key] = run = Run(self, service, claim, call)
        if run.options.timeout > self._vouched:
            self._vouch(run.options.timeout)
        return run

    def _vouch(self, timeout: float) -> None:
        """Any call in memory could be the one that blocks the loop, so the lease lasts for the longest timeout."""
        self._vouched = timeout
        self._lease.vouch(max(timeout, self._session.lease))

    def _recover_stray(self, claim: Claim, call: Call | None) -> None:
        """A store that repairs a damaged queue can deliver a call that was running, or no longer exists."""
        commit = self._fenced(claim)
        if call and call.state is State.PROCESSING:
            commit.release(call, waited=True)
            commit.suspend(call, "handed_back", "it was delivered again", until=0)
        else:
            commit.operations.append(Dequeue(claim.key))
        commit.send()

    def _put_back(self, claim: Claim) -> None:
        commit = self._fenced(claim)
        commit.operations.append(Enqueue(claim.queue, claim.key))
        commit.send()

    def _fenced(self, claim: Claim) -> Commit:
        commit = Commit(self.runtime)
        commit.fence(claim.key, claim.record[LEASE])
        return commit

    # Watching.

    def wake(self) -> None:
        """There is something to watch again."""
        if self._rest:
            resolve(self._rest, None)

    def _hear(self, topics: Sequence[str]) -> None:
        if doubted := [self.runs[key] for key in (self.runs if EVERYTHING in topics else self.runs.keys() & topics)]:
            self._session.spawn(self._verify(doubted))

    async def _verify(self, runs: list[Run]) -> None:
        for run, record in zip(runs, await self._session.read([run.key for run in runs], [LEASE]), strict=True):
            if record.get(LEASE) != run.token:
                run.drop()

    async def _supervise(self) -> None:
        session, claiming = self._session, self._claiming
        while True:
            started = monotonic()
            self._look_over_runs()
            if self._suspects and not self.is_draining and self._is_clear_for_a_suspect():
                self._alone.add(self._start(*self._suspects.popleft()))
            if claiming.ready or session.now() >= claiming.poll_at:
                session.poke()
            await asyncio.sleep(_TICK + min(20 * (monotonic() - started), 1))  # at most a twentieth of the time
            if not self.runs and not self._suspects and not claiming.ready:
                self._rest = self.loop.create_future()
                await asyncio.wait([self._rest], timeout=min(claiming.poll_at - session.now(), session.lease / 2))

    def _look_over_runs(self) -> None:
        runs = list(self.runs.values())
        self._vouch(max((run.options.timeout for run in runs), default=0))
        surplus = sum(1 for run in runs if run.activity.idle_since) - self.runtime.config.worker.max_waiting
        for run in reversed(runs):  # the newest are the furthest from being woken
            if not run.activity.ended:
                run.supervise(_TICK / 2, unload=surplus > 0 or self.is_draining or run in self._alone)
                surplus -= run.activity.ended

    def _is_clear_for_a_suspect(self) -> bool:
        """An earlier suspect must be seen to wait, or it would share the blame for a death."""
        return all(run.activity.idle_since for run in self.runs.values()) and all(run.shown for run in self._alone)

    async def _wind_down(self) -> None:
        session = self._session
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_FLUSH_WITHIN):
                    await session.flush()  # may bring claims that were asked for before the drain
                    await self.chores.finish()
            if self._courier:
                await self._courier.finish()
        finally:
            for duty in self._duties:
                duty.cancel()
            if self._presence:
                self._presence.leave()
            with suppress(TimeoutError):
                await asyncio.wait_for(session.flush(), 0.1 if session.is_stalled else _FLUSH_WITHIN)
            session.claimer = None
            self._lease.stop()
            self.threads.close()
            await asyncio.to_thread(self._lease.join, _FLUSH_WITHIN)
            await self.models.close()
