"""Renews a worker's lease from a thread, so that a slow or blocking agent does not lose its call.

One lease covers all of a worker's claims, so renewal costs one write however many there are.
"""

import threading
from time import monotonic

from reach_core.engine.session import Session
from reach_core.errors import StoreUnavailable

_RETRY_EVERY = 0.25
_STEADY_AFTER = 1


class Lease(threading.Thread):
    def __init__(self, session: Session) -> None:
        super().__init__(name="reach-lease", daemon=True)
        self._session = session
        self._stopping = threading.Event()
        self._renewed_at = self._steady_since = 0.0
        self._trusted_until = float("inf")

    @property
    def is_steady(self) -> bool:
        """Whether this lease has been renewed without a gap for long enough that any live worker's has too.

        After an outage or a laptop's sleep every lease has ended, and none of their holders is dead.
        """
        now = monotonic()
        return now - self._renewed_at < self._session.lease and now - self._steady_since > _STEADY_AFTER

    def vouch(self, seconds: float) -> None:
        """Called from the event loop: keep renewing for this long, even if the loop is never heard from again."""
        self._trusted_until = monotonic() + seconds

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        session, pause, wall = self._session, 0.0, self._session.now()
        while not self._stopping.wait(pause):
            pause = min(session.lease / 4, 2)
            if monotonic() > self._trusted_until:
                continue
            try:
                session.store.renew(session.owner, session.lease)
            except StoreUnavailable:
                self._renewed_at, pause = 0, min(pause, _RETRY_EVERY)
                continue
            if monotonic() - self._renewed_at > session.lease * 0.75 or session.now() - wall > session.lease:
                self._steady_since = monotonic()
            self._renewed_at, wall = monotonic(), session.now()
