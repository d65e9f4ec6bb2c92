"""Waiting for calls to end. A commit of this process wakes its waiters directly; any other is heard of as a hint.

A hint names the call, which is then read. For a task that is watched from before its submission, a second hint may
carry the outcome itself. No other watcher can trust that one, since the task may have been reopened meanwhile.
"""

from __future__ import annotations

import asyncio
from base64 import b64decode, b64encode
from collections.abc import Sequence
from functools import partial

from msgspec import Struct, msgpack

from reach_core.calls.background import resolve
from reach_core.calls.connection import Connection
from reach_core.errors import NotFound
from reach_core.protocol import keys
from reach_core.protocol.envelope import payload_of
from reach_core.protocol.records import Outcome, read_outcome
from reach_core.protocol.states import State
from reach_core.storage import EVERYTHING

_PAGE = 500
_CARRIER = "finished:"


class Finished(Struct, gc=False):
    """How a call ended, with its result if it has one."""

    outcome: Outcome
    result: bytes | None


_read_finished = msgpack.Decoder(Finished).decode


def as_hint(origin: str, finished: Finished) -> str:
    return f"{_CARRIER}{origin}:{b64encode(msgpack.encode(finished)).decode()}"


class InReview(Exception):
    """The awaited task has a call in review."""


class Watcher:
    """A call is watched by its origin: the first in its chain of handoffs, where the outcome is stored."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._waiting: dict[str, tuple[str, dict[asyncio.Future[Finished], bool]]] = {}
        self._stale: set[str] = set()
        self._new: set[str] = set()
        self._due: asyncio.Event | None = None

    @property
    def oldest_task(self) -> str | None:
        """The task that has been awaited for longest."""
        return next((origin for origin, (task_id, _) in self._waiting.items() if origin == task_id), None)

    def watch(self, task_id: str, origin: str, *, review: bool = False) -> asyncio.Future[Finished]:
        """Wait for news of a call; `check` finds what happened earlier. Pair this with `forget`.

        With `review`, the origin is a task, and the future raises `InReview` while any of its calls is.
        """
        if not self._due:
            self._due = asyncio.Event()
            self._connection.listen(self._hear)
            self._connection.keep_running(partial(self._keep_checking, self._due))
        future: asyncio.Future[Finished] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(origin, (task_id, {}))[1][future] = review
        return future

    def watch_new(self, task_id: str, *, review: bool) -> asyncio.Future[Finished]:
        """As `watch`, for a task that is about to be submitted."""
        self._new.add(task_id)
        return self.watch(task_id, task_id, review=review)

    def forget(self, origin: str, future: asyncio.Future[Finished]) -> None:
        self._new.discard(origin)
        if waiting := self._waiting.get(origin):
            waiting[1].pop(future, None)
            if not waiting[1]:
                del self._waiting[origin]

    def announce(self, origin: str, news: Finished | Exception) -> None:
        if waiting := self._waiting.pop(origin, None):
            for future in waiting[1]:
                resolve(future, news)

    def fail_all(self, error: Exception) -> None:
        for origin in list(self._waiting):
            self.announce(origin, error)

    def check(self, origins: Sequence[str]) -> None:
        """Look these up in the store, if anyone waits for them."""
        if self._waiting and self._due:
            self._stale.update(self._waiting if EVERYTHING in origins else self._waiting.keys() & origins)
            if self._stale:
                self._due.set()

    async def load(self, tasks: dict[str, str]) -> tuple[dict[str, Finished], dict[str, dict[str, bytes]]]:
        """For origins, given with their task ids: how the finished ones ended, and the records of the others."""
        connection = self._connection
        fields = [keys.OUTCOME, keys.IN_REVIEW, keys.CALL]
        unfinished = dict(zip(tasks, await connection.read([keys.call(id) for id in tasks], fields), strict=True))
        outcomes = {id: read_outcome(raw) for id, record in unfinished.items() if (raw := record.get(keys.OUTCOME))}
        places = {
            id: (keys.results(tasks[id], outcome.agent), outcome.message_id)
            for id, outcome in outcomes.items()
            if outcome.state is State.COMPLETED
        }
        responses = await connection.patiently(lambda: connection.store.pick(list(places.values()))) if places else []
        results = {id: payload_of(response) for id, response in zip(places, responses, strict=True) if response}
        # A result that went missing between the two reads was rolled back, so its call has not ended after all.
        finished = {id: Finished(o, results.get(id)) for id, o in outcomes.items() if id in results or id not in places}
        return finished, {id: record for id, record in unfinished.items() if id not in finished}

    def _hear(self, topics: Sequence[str]) -> None:
        for topic in topics if self._new else ():
            if topic.startswith(_CARRIER):
                _, origin, finished = topic.split(":")
                if origin in self._new:
                    self.announce(origin, _read_finished(b64decode(finished)))
        self.check(topics)

    async def _keep_checking(self, due: asyncio.Event) -> None:
        while True:
            await due.wait()
            due.clear()
            while self._stale:
                if missing := await self._look_up([self._stale.pop() for _ in range(min(_PAGE, len(self._stale)))]):
                    self._connection.spawn(self._confirm_gone(missing))

    async def _confirm_gone(self, origins: list[str]) -> None:
        await self._connection.flush()  # their creation may still have been in the outbox
        for id in await self._look_up(origins):
            self.announce(
                id, NotFound(f"{id} is no longer in the store: it was past its retention, or the data is lost")
            )

    async def _look_up(self, origins: list[str]) -> list[str]:
        finished, others = await self.load({id: self._waiting[id][0] for id in origins if id in self._waiting})
        for id, news in finished.items():
            self.announce(id, news)
        for id, record in others.items():
            if int(record.get(keys.IN_REVIEW, 0)) and id in self._waiting:
                for future, review in self._waiting[id][1].items():
                    if review:
                        resolve(future, InReview())
        return [id for id, record in others.items() if keys.CALL not in record]
