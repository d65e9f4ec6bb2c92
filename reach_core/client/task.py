"""A handle on one task."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from typing import Any, Generic, Protocol, TypeVar, overload

from reach_core.agents.agent import Agent, Out
from reach_core.agents.directory import AgentRef
from reach_core.calls.cancel import cancel_unless_ended, sweep_tree
from reach_core.calls.connection import Connection
from reach_core.calls.results import read_results, result_of
from reach_core.calls.runtime import Runtime
from reach_core.calls.signals import Mailbox, expected_schemas
from reach_core.calls.stored import load_one, load_task
from reach_core.calls.watcher import Finished, InReview
from reach_core.client import moves, stream
from reach_core.client.review import operator_name
from reach_core.client.review_items import read_items
from reach_core.client.status import TaskStatus, read_status, summarise
from reach_core.client.trace import Trace
from reach_core.errors import NeedsReview
from reach_core.protocol.codec import ANY
from reach_core.protocol.codes import Code
from reach_core.protocol.events import CallEvent
from reach_core.protocol.placement import check_key
from reach_core.protocol.states import State
from reach_core.protocol.stream import StreamEvent
from reach_core.protocol.usage import NO_USAGE

_T = TypeVar("_T")


class _Opener(Protocol):
    """The `Reach` that made a task's handle."""

    @property
    def _runtime(self) -> Runtime: ...
    def _stand_by(self) -> None: ...


class Task(Generic[Out]):
    """Its methods raise `NotFound` if the store has no such task."""

    def __init__(self, reach: _Opener, id: str, agent: AgentRef) -> None:
        self.id = id
        self._reach = reach
        self._agent = agent

    @property
    def _runtime(self) -> Runtime:
        return self._reach._runtime

    @property
    def _connection(self) -> Connection:
        return self._reach._runtime.connection

    def __repr__(self) -> str:
        return f"<task {self.id}>"

    async def result(self, timeout: float | None = None, *, wait_for_review: bool = False) -> Out:
        """Wait for the result. Raises `CallFailed`, `NeedsReview`, or `TimeoutError`, which leaves the task running."""
        return await self._await(timeout, wait_for_review, None)

    async def status(self) -> TaskStatus:
        return await read_status(self._connection, self.id)

    async def trace(self) -> Trace:
        stored = await load_task(self._connection, self.id)
        [status] = await summarise(self._connection, stored[:1])
        calls = [each.call for each in stored]
        return Trace(task_id=self.id, state=status.state, usage=sum((c.usage for c in calls), NO_USAGE), calls=calls)

    @overload
    async def results(self, agent: Agent[Any, _T]) -> list[_T]: ...
    @overload
    async def results(self, agent: str) -> list[Any]: ...
    async def results(self, agent: AgentRef) -> list[Any]:
        """Return that agent's results so far in this task, oldest call first."""
        await load_one(self._connection, self.id, "task")
        return list((await read_results(self._connection, self.id, agent)).values())

    def events(self, *, every: float = 0.1) -> AsyncIterator[CallEvent]:
        """Yield every move of every call, from the start, until the task ends. Looks are `every` or more apart."""
        return moves.follow(self._runtime, self.id, every)

    def stream(self, *, after: str | None = None) -> AsyncIterator[StreamEvent]:
        """Yield the task's events as they come, from the start or `after` an event's id. The last one is `end`."""
        self._reach._stand_by()
        return stream.follow(self._runtime, self.id, after)

    async def send(self, name: str, value: object = None, *, key: str | None = None) -> bool:
        """Store a signal for `ctx.receive`. Returns `False`, and stores nothing, if this name has had the `key` before.

        Raises `Conflict` if the task has ended, unless it has had that key.
        """
        mailbox = Mailbox(self.id, name)
        data = ANY.encode(value, f"the signal {name}", self._runtime.config.limits)
        return await mailbox.send(self._runtime, data, check_key(key))

    async def signal_schemas(self) -> dict[str, dict[str, Any]]:
        """The JSON Schema of each signal that the task has waited for so far, by name."""
        await load_one(self._connection, self.id, "task")
        return await expected_schemas(self._connection, self.id)

    async def cancel(self, *, by: str | None = None) -> bool:
        """Cancel the whole tree. Returns `False`, and changes nothing, if the task has already ended."""
        await self._connection.set_clock()
        await load_one(self._connection, self.id, "task")
        by = operator_name(by)
        runtime, reason = self._runtime, f"cancelled by {by}"
        if cancelled := await cancel_unless_ended(runtime, self.id, Code.CANCELLED, reason, by, patient=False):
            await sweep_tree(runtime, cancelled)
        return bool(cancelled)

    async def _await(self, timeout: float | None, wait_for_review: bool, watch: asyncio.Future[Finished] | None) -> Out:
        """`watch` was set up before the task was submitted, so it cannot have missed anything."""
        watcher, ending = self._runtime.watcher, None
        self._reach._stand_by()
        try:
            async with asyncio.timeout(timeout):
                while not ending:
                    if not watch:
                        watch = watcher.watch(self.id, self.id, review=not wait_for_review)
                        watcher.check([self.id])
                    ending, watch = await self._ending(watch), None
        except TimeoutError:
            await load_one(self._connection, self.id, "task")
            # The time may have been too short for even one look at the store.
            if not (ending := (await watcher.load({self.id: self.id}))[0].get(self.id)):
                raise TimeoutError(f"task {self.id} has no result after {timeout:g} s") from None
        result: Out = result_of(self._agent, ending)
        return result

    async def _ending(self, future: asyncio.Future[Finished]) -> Finished | None:
        """Await a watch. `None` means that the task was in review, and has already left it."""
        watcher = self._runtime.watcher
        try:
            return await future
        except InReview:
            stored = await load_task(self._connection, self.id)
            parked = [each for each in stored if each.call.state is State.MANUAL_REVIEW]
            for item in await read_items(self._connection, parked[:1]):
                raise NeedsReview(
                    item.reason, code=item.code, task_id=self.id, agent=item.agent, message_id=item.message_id
                ) from None
            return None
        finally:
            watcher.forget(self.id, future)
