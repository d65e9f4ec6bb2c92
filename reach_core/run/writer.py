"""A run's writes. Each is fenced by the token of its claim, so it is refused once the call is someone else's."""

import asyncio
from collections.abc import Callable
from functools import partial

from reach_core.calls.background import resolve
from reach_core.calls.commit import Commit
from reach_core.calls.connection import Verdict
from reach_core.calls.outgoing import LEASE_LOST
from reach_core.calls.runtime import Runtime
from reach_core.errors import LimitExceeded
from reach_core.protocol import keys
from reach_core.protocol.journal import EMITTED
from reach_core.protocol.records import Call, ModelAttempt
from reach_core.protocol.stream import StreamKind

_EVENTS_AT_ONCE = 200


class Writer:
    def __init__(self, runtime: Runtime, call: Call, key: str, token: bytes) -> None:
        self.unanswered = 0
        self.usage_to_store: list[ModelAttempt] = []
        """Added to from any thread, and stored with the next commit."""
        self.on_lease_lost: Callable[[], None] | None = None
        """`None` once the run has stopped, after which only its last commit is sent."""
        self._runtime = runtime
        self._call = call
        self._key = key
        self._token = token
        self._events: list[tuple[StreamKind, bytes, str | None, str]] = []
        self._events_published = 0
        self._is_stream_full = False

    def commit(self) -> Commit:
        if self._events:  # or they would be stored after what the agent did next
            self._send_events()
        commit = self._fenced()
        while self.usage_to_store:
            attempt = self.usage_to_store.pop(0)
            commit.spend(self._call, attempt, attempt.usage)
        return commit

    def send(self, commit: Commit, on_verdict: Callable[[Verdict], None] | None = None) -> None:
        """Send without waiting. `on_verdict` hears of everything but a lost lease, which stops the run."""
        if self.on_lease_lost:
            self.unanswered += 1
            commit.send(partial(self._answered, on_verdict))

    async def store(self, commit: Commit) -> None:
        """Send, and go on only once the commit is stored."""
        if not self.on_lease_lost:
            raise asyncio.CancelledError
        stored: asyncio.Future[int | None] = asyncio.get_running_loop().create_future()
        self.send(commit, partial(resolve, stored))
        await stored

    # The task's stream. Events that come together share a commit.

    def publish(self, kind: StreamKind, data: bytes, *, source: str | None = None, mark: str = "") -> None:
        """`mark` is counted in the journal, in the commit that stores the event."""
        if self.on_lease_lost:
            if not self._events:
                asyncio.get_running_loop().call_soon(self._send_events)
            self._events.append((kind, data, source, mark))
            self._events_published += 1
            if len(self._events) >= _EVENTS_AT_ONCE:
                self._send_events()

    def check_room_for_event(self) -> None:
        """The store's refusal of an event comes too late for its sender, so the next one raises."""
        if self._is_stream_full or self._events_published >= self._runtime.config.limits.stream_events:
            raise self._too_many_events()

    @property
    def has_published(self) -> bool:
        return self._events_published > 0

    async def confirm_events(self) -> None:
        """Raise if the store has refused any."""
        await self.store(self.commit())
        if self._is_stream_full:
            raise self._too_many_events()

    def _send_events(self) -> None:
        events, self._events = self._events, []
        if not events:
            return
        commit = self._fenced()
        commit.limit_events(self._call.task_id, self._runtime.config.limits.stream_events - len(events))
        for kind, data, source, mark in events:
            commit.publish(self._call, kind, data, source)
            if mark:
                commit.count(keys.journal(self._call.message_id), EMITTED + mark)
        commit.send(self._events_answered)

    def _events_answered(self, verdict: Verdict) -> None:
        if verdict == LEASE_LOST and self.on_lease_lost:
            self.on_lease_lost()
        elif isinstance(verdict, int):
            self._is_stream_full = True

    def _too_many_events(self) -> LimitExceeded:
        limit = self._runtime.config.limits.stream_events
        return LimitExceeded(f"the task has more events than limits.stream_events = {limit:,}")

    def _fenced(self) -> Commit:
        commit = Commit(self._runtime, self._call.lane)
        commit.fence(self._key, self._token)
        return commit

    def _answered(self, on_verdict: Callable[[Verdict], None] | None, verdict: Verdict) -> None:
        self.unanswered -= 1
        if verdict != LEASE_LOST:
            if on_verdict:
                on_verdict(verdict)
        elif self.on_lease_lost:
            self.on_lease_lost()
