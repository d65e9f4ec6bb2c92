"""What a plugin can do with an open `Reach`, beyond what its users can."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any, Unpack

from reach_core.agents.agent import Agent
from reach_core.agents.directory import AgentRef
from reach_core.calls.interceptor import Interceptor
from reach_core.calls.outgoing import Outgoing
from reach_core.calls.plugin_records import Records
from reach_core.calls.workers import WorkerStatus, live_workers
from reach_core.client import caps
from reach_core.client.history_log import HistoryLog
from reach_core.client.reach import Reach
from reach_core.client.submission import prepare
from reach_core.errors import UsageError
from reach_core.protocol import keys
from reach_core.protocol.journal import Entry, read_entries
from reach_core.protocol.notice import NoticeKind
from reach_core.protocol.placement import TaskOptions
from reach_core.protocol.records import Account, Call
from reach_core.run.order import Order
from reach_core.storage import Change, Delete, Operation, Put


class Host:
    def __init__(self, reach: Reach) -> None:
        self._reach = reach
        self._runtime = runtime = reach._runtime
        self._connection = connection = runtime.connection
        self.config = runtime.config
        self.plugins = runtime.plugins
        """`plugins.collect(hook, **arguments)` calls a hook, such as one that the plugin has declared."""
        self.store = runtime.store
        """For reading. Write through `records` or `apply`."""
        self.now = connection.now
        """The store's clock, in seconds since the epoch."""
        self.patiently = connection.patiently
        self.flush = connection.flush
        """Waits until every change that this process has sent so far is answered."""
        self.members = connection.members

    # The worker.

    @property
    def worker_id(self) -> str:
        return self._connection.owner

    @property
    def agents(self) -> dict[str, Agent[Any, Any]]:
        """The agents that this worker serves."""
        return self._runtime.directory.local

    def add_agents(self, agents: Iterable[Agent[Any, Any]]) -> None:
        """Have the worker serve these too. Only while the service is being entered."""
        services = self._reach._services
        if services is None or services.agents is None:
            raise UsageError("a service can add agents only before its `yield`")
        services.agents += agents

    def intercept(self, interceptor: Interceptor) -> None:
        """Have it asked before each call and effect. The worker then starts no observers and no services' loops."""
        if self._reach._worker:
            raise UsageError("an interceptor must be set before `serve`")
        self._runtime.interceptor = interceptor

    def serve_task(self, task_id: str) -> None:
        """Have a worker that serves only some tasks serve this one too, until it ends."""
        if (worker := self._reach._worker) and worker.own_tasks:
            worker.own_tasks.add(task_id)

    @property
    def is_leader(self) -> bool:
        """Whether this worker does what one at a time should. For a moment after a change, two may think so."""
        worker = self._reach._worker
        return bool(worker and worker.presence and worker.presence.leads)

    async def workers(self) -> list[WorkerStatus]:
        return await live_workers(self._connection)

    def start_observers(self) -> None:
        """Start the observers now, which checks their settings. Otherwise they start with the first event."""
        _ = self._runtime.observers

    @property
    def takes_any_task(self) -> bool:
        """False in a worker that serves only its own tasks, as `reach run` does, and until the worker has started."""
        return bool(self._reach._worker) and not self._reach._own_tasks

    # A process that serves no agents.

    async def defer_to_workers(self) -> None:
        """For a process that can outlast a deploy: call it before using `reach.installed`.

        An old type would silently drop a new field. So while workers publish other types for an agent, it does not
        count as installed, and is known by its published schemas instead.
        """
        await self._runtime.directory.defer_to_workers()

    # Work in the background.

    @asynccontextmanager
    async def running(self, *loops: Callable[[], Coroutine[Any, Any, None]]) -> AsyncIterator[None]:
        """Run these from the moment the worker has started, until the block is left."""
        services = self._reach._services

        async def once_started(loop: Callable[[], Coroutine[Any, Any, None]]) -> None:
            if services:
                await services.worker_started.wait()
            await loop()

        tasks = [self.spawn(once_started(loop)) for loop in loops if not self._runtime.interceptor]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run work that belongs to no call, at most until the `Reach` closes. An exception is logged."""
        return self._connection.spawn(work)

    async def sleep_until(self, time: float) -> None:
        """Wait until then on the store's clock. A sandbox does not skip this wait by itself, but `advance` does."""
        await self._connection.clock.timer(time, of_service=True)

    def listen(self, listener: Callable[[Sequence[str]], None]) -> None:
        """Hear the topics of applied changes, from any process. Some get lost, so `EVERYTHING` comes now and then."""
        self._connection.listen(listener)

    # The store.

    @property
    def is_store_away(self) -> bool:
        return self._connection.is_stalled

    def records(self, plugin: str) -> Records:
        """The plugin's own records, kept apart from everything else by its name."""
        return Records(self._connection, plugin)

    async def journal(self, call: Call) -> tuple[list[Entry], set[str]]:
        """A call's recorded effects, oldest first, and the ids of those that its agent stopped waiting for."""
        [record] = await self.store.read([keys.journal(call.message_id)])
        entries, order = read_entries(record), Order(call.edition)
        current = [entry for entry in entries if entry.edition >= call.restarted_in]
        order.load(record, entries, {entry.id for entry in current})
        return current, order.to_cancel

    def history_log(self, session: str, name: str) -> HistoryLog:
        return HistoryLog(self._connection, session, name, patient=False)

    async def apply(self, change: Change, *, patient: bool = False, urgent: bool = True) -> bool:
        """Apply a change that moves no call, and say whether its guards held. `patient` waits out an outage."""
        return await self._connection.send_now(change, patient=patient, urgent=urgent) is None

    async def submit(
        self,
        agent: AgentRef,
        payload: Any,
        along: Callable[[str], Change],
        *,
        pool: Account | None = None,
        **options: Unpack[TaskOptions],
    ) -> str | None:
        """Submit a task in one commit with the change that `along` makes for its id.

        Returns that id, or `None` if a guard of the change did not hold, or the task's key is taken. A payload that
        is JSON already can be given as `msgspec.Raw`. The task's spending also counts against the `pool`.
        """
        submission = await prepare(self._runtime, agent, payload, pool, **options)
        commit, id = submission.commit, submission.call.task_id
        change = along(id)
        commit.change.guards += change.guards
        commit.change.operations += change.operations
        commit.change.topics += change.topics
        if own_tasks := self._reach._own_tasks:
            own_tasks.add_new(id, commit)
        return id if await commit.apply() else None

    async def resume_pool(self, pool: Account, *, max_tokens: int | None = None, max_cost: float | None = None) -> bool:
        """Replace the pool's caps with any that are given, and retry the calls that its caps have stopped.

        Returns `False`, and retries none, if it is still at a cap.
        """
        await caps.check_caps(self._connection, pool, max_tokens, max_cost)
        operations: list[Operation] = [Delete(keys.call(pool.id), [keys.UNPRICED])]
        if replaced := caps.as_fields(max_tokens, max_cost):
            operations.append(Put(keys.call(pool.id), replaced))
        await self.apply(Change([], operations, []))
        if await caps.is_overspent(self._connection, pool):
            return False
        if not await self._reach.review._resume(pool, None):  # a retry clears the alarm
            await self.apply(Change([], [Delete(keys.ALARMS, [keys.budget_alarm(pool.id)])], []))
        return True

    async def notify(
        self, kind: NoticeKind, agent: str, reason: str, *, alarm: str | None = None, occasion: bytes = b"1"
    ) -> None:
        """Send people a notice. With an `alarm`, only if that alarm's last notice was for another `occasion`."""
        outgoing = Outgoing(self._runtime)
        if alarm:
            await outgoing.raise_alarm(alarm, occasion)
        outgoing.notify(kind, agent, reason)
        await outgoing.apply()
