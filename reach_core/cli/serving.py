"""What every command that serves agents does to its process, and how it stops."""

from __future__ import annotations

import asyncio
import gc
import os
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import cache, wraps
from importlib.util import find_spec
from typing import Any, ParamSpec, TypeVar

from reach_core.cli import exits, logs
from reach_core.cli.output import reserve_stdout
from reach_core.cli.signals import StopSignals

_P = ParamSpec("_P")
_T = TypeVar("_T")
_SHOW_CURSOR = b"\x1b[?25h\n"


def serves(command: Callable[_P, Coroutine[Any, Any, _T]]) -> Callable[_P, _T]:
    """As `asynchronous`, for a command that runs users' agents."""

    @wraps(command)
    def run(*arguments: _P.args, **options: _P.kwargs) -> _T:
        reserve_stdout()
        logs.adopt_old_code()
        _allow_many_files()
        _stop_signals()
        gc.disable()  # start-up makes many objects and little garbage; `started` ends this
        with asyncio.Runner(loop_factory=_new_loop) as runner:
            return runner.run(command(*arguments, **options))

    return run


def started() -> None:
    """Turn on the garbage collector, which `serves` has turned off. It skips what has been loaded so far."""
    gc.freeze()
    gc.set_threshold(10_000)  # at 700, a wide fan-out spends a fifth of its time looking at calls that are alive
    gc.enable()


class Stop:
    """Ctrl-C and SIGTERM. The first sets `drain`, the second `hurry`, and the third ends a process that is stuck."""

    def __init__(self) -> None:
        self.drain = asyncio.Event()
        self.hurry = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._requests: Counter[str] = Counter()
        _stop_signals().handle(lambda: self.request("signal"))

    def request(self, source: str) -> None:
        """Safe in any thread. Sources count apart, since one Ctrl-C reaches a process and its supervisor both."""
        self._requests[source] += 1
        if self._requests[source] > 2:
            if os.isatty(2):
                os.write(2, _SHOW_CURSOR)  # a live display may have hidden it
            os._exit(exits.INTERRUPTED)
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe((self.drain if self._requests[source] == 1 else self.hurry).set)


async def unless(event: asyncio.Event, work: Awaitable[_T]) -> _T | None:
    """Return the result of the work, or cancel it and return `None` once the event is set."""
    working, waiting = asyncio.ensure_future(work), asyncio.ensure_future(event.wait())
    await asyncio.wait([working, waiting], return_when=asyncio.FIRST_COMPLETED)
    waiting.cancel()
    working.cancel()
    await asyncio.wait([working])
    return None if working.cancelled() else working.result()


@cache
def _stop_signals() -> StopSignals:
    """The process has one. The first call notes the handlers that forked children get back."""
    return StopSignals()


def _new_loop() -> asyncio.AbstractEventLoop:
    if not find_spec("uvloop"):
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


def _allow_many_files() -> None:
    """Each model request holds a socket, and the usual limit is 256 or 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):  # macOS says "unlimited", and takes 10,240
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (max(soft, 10_240) if hard == resource.RLIM_INFINITY else hard, hard)
            )
