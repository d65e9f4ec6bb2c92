"""Waiting for calls to end. A commit of this process wakes its waiters directly; any other is heard of as a hint."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from msgspec import Struct

from reach_core.engine.session import Session, resolve
from reach_core.errors import NotFound
from reach_core.protocol import keys
from reach_core.protocol.envelope import payload_of
from reach_core.protocol.records import Outcome, read_outcome
from reach_core.protocol.states import State
from reach_core.storage import EVERYTHING

_PAGE = 500


class Ending(Struct, gc=False):
    outcome: Outcome
    result: bytes | None


class InReview(Exception):
    """The awaited task has a call in review."""


class Outcomes:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._waiting: dict[str, tuple[str, dict[asyncio.Future[Ending], bool]]] = {}
        self._stale: set[str] = set()
        self._due: asyncio.Event | None = None

    @property
    def oldest_task(self) -> str | None:
        """The task that has been awaited for longest."""
        return next((origin for origin, (task_id, _) in self._waiting.items() if origin == task_id), None)

    def watch(self, task_id: str, origin: str, *, review: bool = False) -> asyncio.Future[Ending]:
        """Wait for news of a call; `check` finds what happened earlier. Pair this with `forget`.

        With `review`, the origin is a task, and the future raises `InReview` while any of its calls is.
        """
        if not self._due:
            self._due = asyncio.Event()
            self._session.listen(self.check)
            self._session.spawn(self._keep_checking(self._due))
        future: asyncio.Future[Ending] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(origin, (task_id, {}))[1][future] = review
        return future

    def forget(self, origin: str, future: asyncio.Future[Ending]) -> None:
        if waiting := self._waiting.get(origin):
            waiting[1].pop(future, None)
            if not waiting[1]:
                del self._waiting[origin]

    def settle(self, origin: str, ending: Ending | Exception) -> None:
        if waiting := self._waiting.pop(origin, None):
            for future in waiting[1]:
                resolve(future, ending)

    def abandon(self, error: Exception) -> None:
        for origin in list(self._waiting):
            self.settle(origin, error)

    def check(self, origins: Sequence[str]) -> None:
        """Look these up in the store, if anyone waits for them."""
        if self._waiting and self._due:
            self._stale.update(self._waiting if EVERYTHING in origins else self._waiting.keys() & origins)
            if self._stale:
                self._due.set()

    async def load(self, tasks: dict[str, str]) -> tuple[dict[str, Ending], dict[str, dict[str, bytes]]]:
        """Read the endings of origins, given with their task ids. The others' records are returned as they are."""
        session = self._session
        fields = [keys.OUTCOME, keys.IN_REVIEW, keys.CALL]
        unfinished = dict(zip(tasks, await session.read([keys.call(id) for id in tasks], fields), strict=True))
        outcomes = {id: read_outcome(raw) for id, record in unfinished.items() if (raw := record.get(keys.OUTCOME))}
        places = {
            id: (keys.results(tasks[id], outcome.agent), outcome.message_id)
            for id, outcome in outcomes.items()
            if outcome.state is State.COMPLETED
        }
        responses = await session.patiently(lambda: session.store.pick(list(places.values()))) if places else []
        results = {id: payload_of(response) for id, response in zip(places, responses, strict=True) if response}
        # A result that went missing between the two reads was rolled back, so its call has not ended after all.
        endings = {id: Ending(o, results.get(id)) for id, o in outcomes.items() if id in results or id not in places}
        return endings, {id: record for id, record in unfinished.items() if id not in endings}

    async def _keep_checking(self, due: asyncio.Event) -> None:
        while True:
            await due.wait()
            due.clear()
            while self._stale:
                if missing := await self._look_up([self._stale.pop() for _ in range(min(_PAGE, len(self._stale)))]):
                    self._session.spawn(self._confirm_gone(missing))

    async def _confirm_gone(self, origins: list[str]) -> None:
        await self._session.flush()  # their creation may still have been in the outbox
        for id in await self._look_up(origins):
            self.settle(id, NotFound(f"{id} is no longer in the store: it was past its retention, or the data is lost"))

    async def _look_up(self, origins: list[str]) -> list[str]:
        endings, others = await self.load({id: self._waiting[id][0] for id in origins if id in self._waiting})
        for id, ending in endings.items():
            self.settle(id, ending)
        for id, record in others.items():
            if int(record.get(keys.IN_REVIEW, 0)) and id in self._waiting:
                for future, review in self._waiting[id][1].items():
                    if review:
                        resolve(future, InReview())
        return [id for id, record in others.items() if keys.CALL not in record]
