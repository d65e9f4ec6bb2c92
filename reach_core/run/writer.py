"""A run's writes. Each is fenced by the token of its claim, so it is refused once the call is someone else's."""

import asyncio
from collections.abc import Callable
from functools import partial

from reach_core.calls.commit import Commit
from reach_core.calls.connection import Verdict, resolve
from reach_core.calls.outgoing import LEASE_LOST
from reach_core.calls.runtime import Runtime
from reach_core.protocol.records import Call, ModelAttempt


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

    def commit(self) -> Commit:
        commit = Commit(self._runtime, self._call.lane)
        commit.fence(self._key, self._token)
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

    def _answered(self, on_verdict: Callable[[Verdict], None] | None, verdict: Verdict) -> None:
        self.unanswered -= 1
        if verdict != LEASE_LOST:
            if on_verdict:
                on_verdict(verdict)
        elif self.on_lease_lost:
            self.on_lease_lost()
