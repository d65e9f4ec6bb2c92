"""Renews a worker's lease from a thread, so that a slow or blocking agent does not lose its call.

One lease covers all of a worker's claims, so renewal costs one write however many there are.
"""

import logging
import threading
from time import monotonic

from reach_core.calls.connection import Connection
from reach_core.errors import StoreUnavailable

_RETRY_EVERY = 0.25
_LONGEST_PAUSE = 1
_STEADY_AFTER = _LONGEST_PAUSE + _RETRY_EVERY


class Lease(threading.Thread):
    def __init__(self, connection: Connection) -> None:
        super().__init__(name="reach-lease", daemon=True)
        self._connection = connection
        self._stopping = threading.Event()
        self._renewed_at = 0.0
        """On the store's clock, which can jump while the monotonic one stands still."""
        self._steady_since = 0.0
        self._renew_until = float("inf")

    @property
    def is_steady(self) -> bool:
        """Whether this lease has been renewed without a gap for long enough that any live worker's has too.

        After an outage or a laptop's sleep every lease has ended, and none of their holders is dead.
        """
        return not self._has_gap() and monotonic() - self._steady_since > _STEADY_AFTER

    def keep_renewing_for(self, seconds: float) -> None:
        """The event loop calls this again and again. If it is stuck for longer than this, the lease is let lapse."""
        self._renew_until = monotonic() + seconds

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        connection, pause = self._connection, 0.0
        while not self._stopping.wait(pause):
            pause = min(connection.lease / 4, _LONGEST_PAUSE)
            if monotonic() > self._renew_until:
                continue
            try:
                connection.store.renew(connection.owner, connection.lease)
            except Exception as error:
                if not isinstance(error, StoreUnavailable):  # the connection reports an outage, once
                    logging.getLogger("reach").exception("renewing the lease failed")
                self._renewed_at, pause = 0, min(pause, _RETRY_EVERY)
                continue
            if self._has_gap():
                self._steady_since = monotonic()
            self._renewed_at = connection.now()

    def _has_gap(self) -> bool:
        """Whether the last renewal is so far off that a lease renewed one pause earlier could have ended."""
        return abs(self._connection.now() - self._renewed_at) > self._connection.lease * 0.75
