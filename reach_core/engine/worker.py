"""Claims calls for the agents it serves, as far as it has room, and watches over their runs."""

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
from reach_core.storage import EVERYTHING, LEASE, Change, Claim, Dequeue, Enqueue, Reply, Want
from reach_core.upkeep.chores import Chores
from reach_core.upkeep.rounds import Rounds

_TICK = 0.05
_POLL_EVERY = 1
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
        self.threads = Threads()
        self.models = Models(runtime, check=bool(agents))
        self.services = {
            agent.name: Service(
                agent,
                runtime.config,
                lanes=lanes,
                new_tasks=new_tasks is None or agent.name in new_tasks,
                concurrency=concurrency,
                on_free=self._nudge,
            )
            for agent in agents
            if not agent.stages
        }
        _ = runtime.observers  # so that their settings are checked, and they are up, before the first call
        self._session = runtime.session
        self._lease = Lease(runtime.session)
        self._chores = Chores(runtime)
        self._presence = Presence(self, agents) if agents else None
        self._courier = Courier(runtime, self._presence) if self._presence else None
        self._served = {queue: service for service in self.services.values() for queue in service.queues}
        self._ready = {*self._served, keys.CHORES}
        """The queues that may hold work. Only these are read."""
        self._asked: set[str] = set()
        self._poll_at = self._vouched = 0.0
        self._suspects: deque[tuple[Service, Claim, Call]] = deque()
        self._alone: set[Run] = set()
        self._draining = False
        self._rest: asyncio.Future[None] | None = None
        self._duties: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        session, duties = self._session, [self._supervise, Rounds(self.runtime, self._lease, self._presence).run]
        if self._presence and self._courier:
            await self._presence.report()
            duties += [self._presence.keep_reporting, self._courier.run]
        self._lease.start()
        session.listen(self._hear)
        session.claimer = self
        self._duties = [session.spawn(duty()) for duty in duties]
        session.poke()

    async def stop(self, drain: float) -> None:
        """Claim no more, let running calls finish for up to `drain` seconds, and hand back the rest."""
        self._draining = True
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
        self._nudge()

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

    # Claiming, for the session.

    def wants(self, changes: Sequence[Change]) -> list[Want] | None:
        if self._draining:
            return None
        ready, served = self._ready, self._served
        kinds = [served[queue].queues[queue] for queue in ready if queue in served]
        backlog = min([self._session.unsent_rank, *(LANES.index(lane) for lane, new in kinds if not new)])
        queued = {step.queue for change in changes for step in change.operations if type(step) is Enqueue}
        ready.update(queue for queue in queued if queue in served or queue == keys.CHORES)

        wants = [Want([keys.CHORES], self._chores.room)] if keys.CHORES in ready and self._chores.room > 0 else []
        if not self._suspects and all(run.activity.idle_since for run in self._alone):
            for service in {served[queue] for queue in ready if queue in served}:
                wants += service.wants(ready, backlog)
        # Taken out before the request, so that a hint that arrives meanwhile is not lost to the reply.
        self._asked = {queue for want in wants for queue in want.queues}
        ready -= self._asked
        return wants if wants or self._session.now() >= self._poll_at else None

    def receive(self, reply: Reply) -> None:
        self._ready |= self._asked.difference(reply.drained)
        self._poll_at = min(reply.now + _POLL_EVERY, reply.next_due or float("inf"))
        if self._rest and (reply.claims or reply.next_due):
            resolve(self._rest, None)
        if reply.forgot:
            self._start_over(reply.claims)
        elif reply.claims:
            # Reserved now and started a moment later, so that the next batch is on its way meanwhile.
            self._reserve(reply.claims, 1)
            self.loop.call_soon(self._accept_all, reply.claims)
        self._nudge()

    def _start_over(self, claims: list[Claim]) -> None:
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

    def _reserve(self, claims: list[Claim], amount: int) -> None:
        for claim in claims:
            if service := self._served.get(claim.queue):
                service.reserved += amount

    def _accept_all(self, claims: list[Claim]) -> None:
        self._reserve(claims, -1)
        for claim in claims:
            if self._draining:
                self._put_back(claim)
            elif claim.queue == keys.CHORES:
                self._chores.start(claim, self._nudge)
            else:
                try:
                    self._accept(claim)
                except Exception:  # it stays held, out of the way of the calls behind it
                    self.log.exception("cannot read a stored call", key=claim.key)

    def _accept(self, claim: Claim) -> None:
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
            self._suspects.append((self._served[claim.queue], claim, call))
        else:
            self._start(self._served[claim.queue], claim, call)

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

    def _nudge(self) -> None:
        if self._ready:
            self._session.poke()

    # Watching.

    def _hear(self, topics: Sequence[str]) -> None:
        everything = EVERYTHING in topics
        self._ready.update(self._served if everything else self._served.keys() & topics)
        if everything or keys.CHORES in topics:
            self._ready.add(keys.CHORES)
        self._nudge()
        if doubted := [self.runs[key] for key in (self.runs if everything else self.runs.keys() & topics)]:
            self._session.spawn(self._verify(doubted))

    async def _verify(self, runs: list[Run]) -> None:
        for run, record in zip(runs, await self._session.read([run.key for run in runs], [LEASE]), strict=True):
            if record.get(LEASE) != run.token:
                run.drop()

    async def _supervise(self) -> None:
        while True:
            started, runs = monotonic(), list(self.runs.values())
            self._vouch(max((run.options.timeout for run in runs), default=0))
            surplus = sum(1 for run in runs if run.activity.idle_since) - self.runtime.config.worker.max_waiting
            for run in reversed(runs):  # the newest are the furthest from being woken
                unload = surplus > 0 or self._draining or run in self._alone
                if not run.activity.ended:
                    run.supervise(_TICK / 2, unload=unload)
                    surplus -= run.activity.ended
            if self._suspects and not self._draining and self._is_clear_for_a_suspect():
                self._alone.add(self._start(*self._suspects.popleft()))
            if self._ready or self._session.now() >= self._poll_at:
                self._session.poke()
            runs.clear()
            await asyncio.sleep(_TICK + min(20 * (monotonic() - started), 1))
            if not self.runs and not self._suspects and not self._ready:
                self._rest = self.loop.create_future()
                await asyncio.wait(
                    [self._rest], timeout=min(self._poll_at - self._session.now(), self._session.lease / 2)
                )
                self._rest = None

    def _is_clear_for_a_suspect(self) -> bool:
        """An earlier suspect must be seen to wait, or it would share the blame for a death."""
        return all(run.activity.idle_since for run in self.runs.values()) and all(run.shown for run in self._alone)

    async def _wind_down(self) -> None:
        session = self._session
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_FLUSH_WITHIN):
                    await session.flush()  # may bring claims that were asked for before the drain
                    await self._chores.finish()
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
