"""Signal handlers that a forked child does not inherit.

With ours, a child would survive `terminate()`, and a `multiprocessing.Pool` would wait for it for ever. Resetting them
in the child is not enough: a signal that came before the reset would still reach our handler, and be lost. So the
signals are blocked during the fork, and the child unblocks them once its handlers are right.
"""

import os
import signal
import threading
from collections.abc import Callable
from typing import Any

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class StopSignals:
    """Make it before the event loop runs, since asyncio then puts in a SIGINT handler of its own."""

    def __init__(self) -> None:
        self._originals = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
        self._handler: Callable[..., Any] | None = None
        self._forking_thread = threading.local()
        if hasattr(os, "register_at_fork"):  # Windows cannot fork
            os.register_at_fork(before=self._block, after_in_parent=self._unblock, after_in_child=self._reset_in_child)

    def handle(self, action: Callable[[], None]) -> None:
        """Call this on Ctrl-C and SIGTERM, in this process only."""
        self._handler = lambda *_: action()
        for number in _STOP_SIGNALS:
            signal.signal(number, self._handler)  # Windows has no `loop.add_signal_handler`

    def _block(self) -> None:
        self._forking_thread.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)

    def _unblock(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._forking_thread.mask)

    def _reset_in_child(self) -> None:
        if self._handler:
            signal.set_wakeup_fd(-1)  # or the child's signals would be reported to the parent's event loop
            for number, original in self._originals.items():
                if signal.getsignal(number) is self._handler:  # one that the user's code has set stays
                    signal.signal(number, original)
            self._handler = None
        self._unblock()
