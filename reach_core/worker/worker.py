"""Serves agents: starts a run for each call that it claims, and watches over the runs until it stops."""

import asyncio
import logging
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from reach_core.agents.agent import Agent
from reach_core.calls.background import resolve
from reach_core.calls.commit import Commit
from reach_core.calls.connection import Verdict
from reach_core.calls.counters import forget_old_periods
from reach_core.calls.runtime import Runtime
from reach_core.config import LANES, Lane
from reach_core.errors import StoreUnavailable
from reach_core.logs import get_logger
from reach_core.protocol import keys
from reach_core.protocol.codes import Code
from reach_core.protocol.envelope import approval_of, payload_of
from reach_core.protocol.records import Call, read_call
from reach_core.protocol.states import State
from reach_core.run import attempt
from reach_core.run.branches import TaskFactory
from reach_core.run.run import Run, Workplace
from reach_core.run.threads import Threads
from reach_core.storage import EVERYTHING, LEASE, Claim
from reach_core.worker import discovery, unloading
from reach_core.worker.claiming import Claiming
from reach_core.worker.jobs import QueuedJobs, every
from reach_core.worker.lease import Lease
from reach_core.worker.own_tasks import OwnTasks
from reach_core.worker.presence import Presence
from reach_core.worker.retention import Retention
from reach_core.worker.served import ServedAgent
from reach_core.worker.takeover import ALONE_AFTER, take_over

_TICK = 0.05
_FLUSH_WITHIN = 5


class Worker:
    """Without agents, it only does background jobs, for a client that waits where no worker may be running."""

    def __init__(
        self,
        runtime: Runtime,
        agents: list[Agent[Any, Any]],
        *,
        lanes: Collection[Lane] = LANES,
        concurrency: int | None = None,
        tasks: Iterable[str] | None = None,
    ) -> None:
        self._runtime = runtime
        self._connection = connection = runtime.connection
        self._log = get_logger()
        self._logs_completions = getattr(self._log, "is_enabled_for", lambda _: True)(logging.INFO)
        self.runs: dict[str, Run] = {}
        self._as_served = partial(
            ServedAgent,
            config=runtime.config,
            lanes=lanes,
            concurrency=concurrency,
            on_free=lambda: self._claiming.wake(),
            shared_slots={},
        )
        self.served = {agent.name: self._as_served(agent) for agent in agents if not agent.stages}
        self.own_tasks = None if tasks is None else OwnTasks(connection, self.served.values(), self, tasks)
        """If this is set, the worker serves no other tasks."""
        self.presence = (
            Presence(runtime, agents, self.served, self.runs, lanes, takes_any_task=tasks is None) if agents else None
        )
        self._threads = Threads()
        self._workplaces = {
            (name, lane): self._workplace(served, lane) for name, served in self.served.items() for lane in LANES
        }
        self._jobs = QueuedJobs(runtime)
        self._lease = Lease(connection)
        self._claiming: Claiming = self.own_tasks or Claiming(connection, self.served.values(), self)
        queues = [queue for served in self.served.values() for queue in served.queues]
        self._unloading = unloading.Unloading(runtime, self.runs, queues, self._claiming.may_reload)
        self._pipelines_needing_approval: dict[tuple[str, Lane], bool] = {}
        self._is_draining = False
        self._longest_timeout = 0.0
        # A call that has seen several deaths is a *suspect*. It runs alone, to show whether it is the cause.
        self._suspects: deque[tuple[Claim, Call]] = deque()
        self._running_alone: set[Run] = set()
        self._rest: asyncio.Future[None] | None = None
        self._loops: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        runtime, connection, config, presence = self._runtime, self._connection, self._runtime.config, self.presence
        _ = runtime.observers  # so that their settings are checked, and they are up, before the first call
        retention = Retention(runtime)
        if presence:
            await runtime.directory.check_tables()
            try:
                await presence.report()
            except StoreUnavailable:  # the store may be full, with no other worker left to make room
                await retention.forget_old_tasks()
                await presence.report()
        self._factory = TaskFactory.install(asyncio.get_running_loop())
        self._lease.start()
        connection.listen(self._hear)
        connection.listen(self._claiming.hear)
        connection.claimer = self._claiming
        loops = [every(0.5, partial(take_over, runtime, self._lease), lambda: self._lease.is_steady)]
        if presence:
            tidy_every = min(config.retention / 2, 2 if config.max_finished_tasks else 30)
            connection.listen(presence.hear_roll_call)
            self._loops.append(connection.keep_running(presence.keep_reporting))
            loops += [
                every(1, self._unloading.reload, lambda: not self._is_draining),
                # A full store takes no reports, so nobody would replace a leader that has died.
                every(tidy_every, retention.forget_old_tasks, lambda: presence.leads or connection.is_stalled),
                every(tidy_every, partial(forget_old_periods, connection, config.retention), lambda: presence.leads),
            ]
        loops += [self._serve_group(served.agent) for served in self.served.values() if served.agent.discover]
        if self.own_tasks:
            loops.append(every(_TICK, self.own_tasks.survey))
        self._loops += connection.keep_running(self._supervise), *map(connection.spawn, loops)
        connection.wake()

    async def drain(self, seconds: float) -> None:
        """Claim no more, let running calls finish for up to that long, and hand back the rest. Then call `close`."""
        self._is_draining = True
        self.wake()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while self.runs:
                        await asyncio.sleep(0.005)
        finally:
            for run in list(self.runs.values()):
                run.hand_back()
            while self._suspects:
                self._put_back(self._suspects.popleft()[0])
            with suppress(TimeoutError):
                async with asyncio.timeout(_FLUSH_WITHIN):
                    await self._connection.flush()  # may bring claims that were asked for before the drain
                    await self._jobs.finish()

    async def close(self) -> None:
        connection = self._connection
        for loop in self._loops:
            loop.cancel()
        self._factory.uninstall(asyncio.get_running_loop())
        if self.presence:
            self.presence.leave()
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(connection.flush(), 0.1 if connection.is_stalled else _FLUSH_WITHIN)
        finally:
            connection.claimer = None
            self._lease.stop()
            self._threads.close()
        await asyncio.to_thread(self._lease.join, _FLUSH_WITHIN)

    # Taking calls on.

    @property
    def room_for_jobs(self) -> int:
        return 0 if self._is_draining else self._jobs.room

    @property
    def takes_calls(self) -> bool:
        """Not while a suspect runs or waits to, nor while waiting calls come faster than they are unloaded."""
        if self._is_crowded:
            return False
        return not (self._is_draining or self._suspects or any(not run.slot.idle_since for run in self._running_alone))

    @property
    def _is_crowded(self) -> bool:
        return self._unloading.is_crowded(served.slots for served in self.served.values())

    @property
    def takes_new_tasks(self) -> bool:
        """A waiting thread cannot be unloaded. Children and resumed calls are still taken, as it may wait for them."""
        return self._threads.waiting <= self._runtime.config.worker.max_waiting

    def accept(self, claim: Claim, served: ServedAgent | None) -> None:
        if self._is_draining:
            self._put_back(claim)
            return
        if not served:
            self._jobs.start(claim, self._claiming.wake)
            return
        if former := self.runs.get(claim.key):
            former.drop()
        call = read_call(claim.record[keys.CALL]) if keys.CALL in claim.record else None
        if not call or call.state not in (State.DISPATCHED, State.SUSPENDED):
            self._recover_stray(claim, call)
        elif call.ttl_seconds and not call.attempts and self._connection.now() > call.history[-1].at + call.ttl_seconds:
            commit = self._fenced(claim)
            commit.release(call, waited=False)
            commit.expire(call)
            commit.send()
        elif self._needs_approval(call, served) and not _is_approved(call, claim):
            commit = self._fenced(claim)
            commit.release(call, waited=True)
            commit.await_approval(call)
            commit.send()
        elif call.deaths >= ALONE_AFTER:
            self._suspects.append((claim, call))
        else:
            self._start(claim, call)

    def start_over(self, claims: list[Claim]) -> None:
        """The store has lost writes. It may show finished calls as held, and lack what running ones have recorded.

        So this worker drops them all and takes a new name. The old name's lease then lapses, and each call is taken
        over and replayed from what the store has kept.
        """
        self._log.warning("the store has lost its latest writes; calls in progress go on from what it has kept")
        for run in list(self.runs.values()):
            run.drop()
        for claim in claims:
            self._put_back(claim)
        self._suspects.clear()
        self._connection.rename()

    async def _serve_group(self, group: Agent[Any, Any]) -> None:
        """Serve its inner agents too, from the first call to one of them."""
        found = await discovery.once_called(self._runtime, group, self.own_tasks)
        directory = self._runtime.directory
        agents = directory.add(agent for agent in found if agent.name not in directory.local)
        added = [self._as_served(agent) for agent in agents]
        for served in added:
            self.served[served.agent.name] = served
            self._workplaces |= {(served.agent.name, lane): self._workplace(served, lane) for lane in LANES}
            self._unloading.add_queues(served.queues)
        self._claiming.add_agents(added)
        assert self.presence
        self.presence.add_agents(agents)

    def _needs_approval(self, call: Call, served: ServedAgent) -> bool:
        """The sender's word is not enough for a pipeline, since it may have another configuration."""
        if call.called != call.agent and call.origin == call.message_id:
            if (call.called, call.lane) not in self._pipelines_needing_approval:
                pipeline = self._runtime.directory.local.get(call.called)
                options = self._runtime.config.options(call.called, pipeline.options if pipeline else None, call.lane)
                self._pipelines_needing_approval[call.called, call.lane] = options.approval
            call.needs_approval |= self._pipelines_needing_approval[call.called, call.lane]
        return call.needs_approval or served.options[call.lane].approval

    def _workplace(self, served: ServedAgent, lane: Lane) -> Workplace:
        options, version = served.options[lane], served.versions[lane]
        return Workplace(
            self._runtime, served.agent, options, version, served.slots, self._threads, self._forget, self._log_move
        )

    def _start(self, claim: Claim, call: Call) -> Run:
        self.runs[claim.key] = run = Run(self._workplaces[call.agent, call.lane], claim, call)
        # A suspect can be blamed for a death only if it is known to have started.
        attempt.start(run, claim.record[keys.REQUEST], record_start=call.deaths >= ALONE_AFTER)
        if run.options.timeout > self._longest_timeout:
            self._keep_lease_for(run.options.timeout)
        return run

    def _keep_lease_for(self, timeout: float) -> None:
        """Any call in memory could block the loop for its whole timeout, so the lease is renewed for that long."""
        self._longest_timeout = timeout
        self._lease.keep_renewing_for(max(timeout, self._connection.lease))

    def _recover_stray(self, claim: Claim, call: Call | None) -> None:
        """A store that repairs a damaged queue can deliver a call that was running, or no longer exists."""
        commit = self._fenced(claim)
        if call and call.state is State.PROCESSING:
            commit.release(call, waited=True)
            commit.cut_off(call, Code.HANDED_BACK, "it was delivered again")
        else:
            commit.dequeue(claim.key)
        commit.send()

    def _put_back(self, claim: Claim) -> None:
        commit = self._fenced(claim)
        commit.enqueue(claim.queue, claim.key)
        commit.send()

    def _fenced(self, claim: Claim) -> Commit:
        commit = Commit(self._runtime)
        commit.fence(claim.key, claim.record[LEASE])
        return commit

    # Watching over the runs.

    def wake(self) -> None:
        """There is something to watch again."""
        if self._rest:
            resolve(self._rest, None)

    def _forget(self, run: Run) -> None:
        del self.runs[run.key]
        self._running_alone.discard(run)
        self._claiming.wake()

    def _log_move(self, call: Call, verdict: Verdict) -> None:
        move = call.history[-1]
        if move.state is State.COMPLETED and not self._logs_completions:
            return
        ids: dict[str, Any] = {"task_id": call.task_id, "message_id": call.message_id, "agent_name": call.agent}
        if call.labels:
            ids["labels"] = call.labels
        if verdict is not None:
            self._log.info("call is no longer this worker's, so its outcome is dropped", **ids)
        elif move.state is State.COMPLETED:
            self._log.info("call completed", **ids, attempts=call.attempts, seconds=round(call.own_time, 6))
        else:  # not the reason, which may quote a payload
            log = self._log.info if move.state is State.SUSPENDED and move.code != Code.ERROR else self._log.warning
            log(f"call {move.state}", **ids, attempts=call.attempts, code=str(move.code))

    def _hear(self, topics: Sequence[str]) -> None:
        """A hint that names a running call means that someone may have cancelled or reopened it."""
        named = self.runs.keys() if EVERYTHING in topics else self.runs.keys() & topics
        if named:
            self._connection.spawn(self._drop_if_lost([self.runs[key] for key in named]))

    async def _drop_if_lost(self, runs: list[Run]) -> None:
        for run, record in zip(runs, await self._connection.read([run.key for run in runs], [LEASE]), strict=True):
            if record.get(LEASE) != run.token:
                run.drop()

    async def _supervise(self) -> None:
        connection, claiming = self._connection, self._claiming
        while True:
            started = monotonic()
            self._look_over_runs()
            if self._suspects and not self._is_draining and self._is_clear_for_a_suspect():
                self._running_alone.add(self._start(*self._suspects.popleft()))
            if claiming.ready or connection.now() >= claiming.poll_at:
                connection.wake()
            await self._pause(_TICK + min(20 * (monotonic() - started), 1))  # at most a twentieth of the time
            if not self._suspects and not claiming.ready and self._all_rest():
                self._rest = asyncio.get_running_loop().create_future()
                await asyncio.wait([self._rest], timeout=min(claiming.poll_at - connection.now(), connection.lease / 2))

    async def _pause(self, seconds: float) -> None:
        """Unloading cannot wait for the end of the pause, if claiming waits for that."""
        until = monotonic() + seconds
        while (left := until - monotonic()) > 0:
            await asyncio.sleep(min(left, _TICK / 2) if self._claiming.ready else min(left, 2 * _TICK))
            if self._is_crowded:
                self._unloading.make_room()
                self._claiming.wake()

    def _all_rest(self) -> bool:
        """Whether each run only waits, and the store already shows what for."""
        if self._is_draining and self.runs:
            return False
        return all(run.shown and run.slot.idle_since for run in self.runs.values())

    def _look_over_runs(self) -> None:
        self._keep_lease_for(max((run.options.timeout for run in self.runs.values()), default=0))
        for run in list(self.runs.values() if self._is_draining else self._running_alone):
            if unloading.may_go(run) and (self._is_draining or unloading.loss_of(run) is unloading.Loss.NOTHING):
                unloading.unload(run)
        self._unloading.make_room()
        for run in list(self.runs.values()):
            run.supervise()

    def _is_clear_for_a_suspect(self) -> bool:
        """An earlier suspect must be seen to wait, or it would share the blame for a death."""
        return all(run.slot.idle_since for run in self.runs.values()) and all(run.shown for run in self._running_alone)


def _is_approved(call: Call, claim: Claim) -> bool:
    return call.approved == approval_of(payload_of(claim.record[keys.REQUEST]))
