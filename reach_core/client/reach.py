"""The entry point: submit work, serve agents, and look at what happened."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Collection, Iterable, Mapping
from contextlib import AsyncExitStack
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

from reach_core.agents.agent import Agent, In, Out
from reach_core.agents.directory import AgentRef, Profile, name_of
from reach_core.calls.runtime import Runtime
from reach_core.calls.stored import load
from reach_core.client.exchanges import Exchange, read_exchanges
from reach_core.client.histories import forget, read_history
from reach_core.client.listing import list_tasks
from reach_core.client.overview import Overview
from reach_core.client.review import Review
from reach_core.client.services import Services
from reach_core.client.status import TaskStatus, warn_of_unserved
from reach_core.client.submission import prepare
from reach_core.client.task import Task
from reach_core.client.trace import CallDetail, read_detail
from reach_core.config import LANES, Config, Lane
from reach_core.errors import UsageError
from reach_core.models.messages import History
from reach_core.protocol import keys
from reach_core.protocol.ids import first_id_at
from reach_core.protocol.placement import TaskOptions, check_key, check_labels, check_session
from reach_core.protocol.records import Call
from reach_core.protocol.states import State

if TYPE_CHECKING:
    from reach_core.worker.own_tasks import OwnTasks
    from reach_core.worker.worker import Worker


class Reach:
    """Open it with `async with`. It serves `agents` while it is open; with none, it only submits and looks.

    `storage` overrides the configuration, which is `Config.load()` unless `config` is given. `plugins` are modules or
    objects with hooks, used beside the installed ones.
    """

    def __init__(
        self,
        agents: Iterable[AgentRef] = (),
        *,
        storage: str | None = None,
        config: Config | None = None,
        plugins: Iterable[object] = (),
    ) -> None:
        config = config or Config.load()
        self.config = config.model_copy(update={"storage": storage}) if storage else config
        self._agents = list(agents)
        self._plugins = list(plugins)
        self._opened: Runtime | None = None
        self._worker: Worker | None = None
        self._services: Services | None = None
        self._is_stopping = False
        self._standby: asyncio.Task[None] | None = None
        self._unserved_warning: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        if self._opened:
            raise UsageError("this Reach is already open")
        runtime = Runtime(self.config, self._plugins)
        await runtime.connection.open()
        self._opened = runtime
        try:
            if self._agents:
                await self.serve(self._agents)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        runtime = self._runtime
        try:
            await self.stop_serving()
        finally:
            self._opened = None
            await runtime.close()

    @property
    def review(self) -> Review:
        return Review(self._runtime)

    @property
    def overview(self) -> Overview:
        return Overview(self._runtime)

    @property
    def installed(self) -> dict[str, Agent[Any, Any]]:
        """The agents of `apps`, `[pipelines]` and the installed plugins, by name. A group's, once discovered."""
        directory = self._runtime.directory
        return directory.discovered | {name: agent for name, (_, agent) in directory.installed.items()}

    async def serve(
        self,
        agents: Iterable[AgentRef],
        *,
        lanes: Collection[Lane] = LANES,
        concurrency: int | None = None,
        tasks: Iterable[str] | None = None,
    ) -> None:
        """Start serving, as `Reach(agents)` does. A name also brings its inner agents, such as `inspect.title`.

        `concurrency` overrides every agent's. With `tasks`, it runs only the calls of the tasks with these ids, and
        of those that it submits from now on.
        """
        from reach_core.worker.worker import Worker

        runtime = self._runtime
        if self._worker and self._worker.served:
            raise UsageError("this Reach is already serving")
        await self.stop_serving()
        served = runtime.directory.add(agents)
        await runtime.connection.set_clock()
        services = self._services = Services(runtime)
        try:
            if served:
                served += runtime.directory.add(await services.enter(self))
            worker = Worker(runtime, served, lanes=lanes, concurrency=concurrency, tasks=tasks)
            await worker.start()
        except BaseException:
            await services.close()
            raise
        self._worker, self._is_stopping = worker, False
        services.worker_started.set()

    async def stop_serving(self, drain: float | None = None) -> None:
        """Let running calls finish for up to `drain` (else `[worker] drain`), then hand the rest back unharmed."""
        if self._standby and self._standby is not asyncio.current_task():
            self._standby.cancel()
            self._standby = None
        if not self._worker or not self._services or self._is_stopping:
            return
        self._is_stopping = True
        async with AsyncExitStack() as afterwards:  # last in, first out, and also if the drain is cancelled
            afterwards.callback(setattr, self, "_worker", None)
            afterwards.push_async_callback(self._worker.close)
            afterwards.push_async_callback(self._services.close)
            await self._worker.drain(self.config.worker.drain if drain is None else drain)

    @overload
    async def submit(self, agent: Agent[In, Out], payload: In = ..., **options: Unpack[TaskOptions]) -> Task[Out]: ...
    @overload
    async def submit(self, agent: str, payload: Any = ..., **options: Unpack[TaskOptions]) -> Task[Any]: ...
    async def submit(self, agent: AgentRef, payload: Any = None, **options: Unpack[TaskOptions]) -> Task[Any]:
        """Store a task, with any of `priority`, `key`, `session`, `at` and `labels`.

        The same agent and `key` give the same task; with another payload they are an error. The tasks of a `session`
        run one at a time, in order. With `at`, the task waits until then.
        """
        submission = await prepare(self._runtime, agent, payload, **options)
        return self.task(await submission.send(self._own_tasks), agent)

    @overload
    async def run(
        self,
        agent: Agent[In, Out],
        payload: In = ...,
        *,
        timeout: float | None = None,
        wait_for_review: bool = False,
        **options: Unpack[TaskOptions],
    ) -> Out: ...
    @overload
    async def run(
        self,
        agent: str,
        payload: Any = ...,
        *,
        timeout: float | None = None,
        wait_for_review: bool = False,
        **options: Unpack[TaskOptions],
    ) -> Any: ...
    async def run(
        self,
        agent: AgentRef,
        payload: Any = None,
        *,
        timeout: float | None = None,
        wait_for_review: bool = False,
        **options: Unpack[TaskOptions],
    ) -> Any:
        """Submit a task and return its result. Past `timeout` the task is cancelled, and this raises `TimeoutError`."""
        is_served_elsewhere = not (self._worker and self._worker.served)
        submission = await prepare(self._runtime, agent, payload, None, is_served_elsewhere, **options)
        watcher, id = self._runtime.watcher, submission.call.task_id
        watch = watcher.watch_new(id, review=not wait_for_review)
        try:
            task = self.task(await submission.send(self._own_tasks), agent)
            del submission  # and with it the encoded payload
            if task.id != id:
                watcher.forget(id, watch)
            return await task._await(timeout, wait_for_review, watch if task.id == id else None)
        except TimeoutError:
            if await task.cancel(by=f"its caller, after {timeout:g} s"):
                raise TimeoutError(f"task {task.id} had no result after {timeout:g} s, and is cancelled") from None
            return await task.result()
        finally:
            watcher.forget(id, watch)

    @overload
    def task(self, id: str, agent: Agent[Any, Out]) -> Task[Out]: ...
    @overload
    def task(self, id: str, agent: AgentRef = "") -> Task[Any]: ...
    def task(self, id: str, agent: AgentRef = "") -> Task[Any]:
        """A handle on a task. With its agent, the result has that agent's type; else it is plain JSON."""
        return Task(self, id, agent)

    async def tasks(
        self,
        *,
        state: State | str | None = None,
        agent: AgentRef | None = None,
        session: str | None = None,
        labels: Mapping[str, str] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        before: str | None = None,
        limit: int = 50,
    ) -> list[TaskStatus]:
        """List tasks, newest first. For the next page, pass the last one's id as `before`."""
        after, until_id = _bounds(since, until)
        wanted = State(state) if state else None
        indexes = [keys.tasks_labelled(name, value) for name, value in check_labels(labels).items()]
        if session := check_session(session):
            indexes.append(keys.tasks_of_session(session))
        before = min(until_id, before or "~")
        name = name_of(agent) if agent else None
        return await list_tasks(self._runtime.connection, wanted, name, indexes, after, before, limit)

    async def messages(
        self, *, since: datetime | None = None, until: datetime | None = None, limit: int = 50
    ) -> list[Call]:
        """List calls in the order of their dispatch: the first ones after `since`, or without it the latest."""
        after, before = _bounds(since, until)
        limit = min(limit, sys.maxsize)  # a store counts in 64 bits
        ids = await self._runtime.store.scan(keys.MESSAGES, after=after, before=before, limit=limit, reverse=not since)
        return [stored.call for stored in await load(self._runtime.connection, sorted(ids))]

    async def call(self, message_id: str) -> CallDetail:
        """Open one call: its messages, prompts, answers and exceptions, and what operators did to it."""
        return await read_detail(self._runtime.connection, message_id)

    async def exchanges(self, message_id: str) -> list[Exchange]:
        """What a call and its model said to each other, turn by turn, where it used tools, a history or files."""
        return await read_exchanges(self._runtime.connection, message_id)

    async def history(self, session: str, agent: AgentRef) -> History:
        """All that the session's ended tasks have added to an agent's history, or to the one of that `name=`."""
        return await read_history(self._runtime.connection, session, name_of(agent))

    async def forget(self, session: str) -> None:
        """Delete the session's histories. Its tasks stay, each with its own trace, until `retention` deletes them."""
        await forget(self._runtime.connection, session)

    async def describe(self, agent: AgentRef) -> Profile:
        """An agent's description, options and schemas, wherever it is served."""
        return await self._runtime.directory.describe(agent)

    async def find(self, agent: AgentRef, key: str) -> Task[Any] | None:
        """The task that was submitted to this agent with this key."""
        check_key(key)
        [id] = await self._runtime.store.pick([(keys.submission(name_of(agent), key), "task")])
        return self.task(id.decode()) if id else None

    @property
    def _runtime(self) -> Runtime:
        if not self._opened:
            raise UsageError("this Reach is not open: use it as `async with Reach(...) as reach`")
        return self._opened

    @property
    def _own_tasks(self) -> OwnTasks | None:
        return self._worker.own_tasks if self._worker else None

    def _stand_by(self) -> None:
        """A task must expire, and leave a dead worker, even if this waiting client is the only process left."""

        async def later() -> None:
            await asyncio.sleep(1)
            await self._runtime.connection.patiently(lambda: self.serve([]))

        if not self._worker and not self._standby:
            self._standby = self._runtime.connection.spawn(later())
        if not self._unserved_warning or self._unserved_warning.done():
            self._unserved_warning = self._runtime.connection.spawn(warn_of_unserved(self._runtime))


def _bounds(since: datetime | None, until: datetime | None) -> tuple[str, str]:
    return first_id_at(since.timestamp()) if since else "", first_id_at(until.timestamp()) if until else "~"
