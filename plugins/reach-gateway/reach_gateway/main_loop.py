"""Lets a plain function use `asyncio.get_event_loop()`, which makes a loop only in a program's main thread."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

_this_thread = threading.local()


@contextmanager
def event_loop_on_demand() -> Iterator[None]:
    """A loop that the block asks for ends with it, since the thread goes on to other calls."""
    _replace_get_event_loop()
    with ExitStack() as _this_thread.afterwards:
        try:
            yield
        finally:
            del _this_thread.afterwards
            asyncio.set_event_loop(None)


@cache
def _replace_get_event_loop() -> None:
    get_event_loop = asyncio.get_event_loop

    def get_or_make() -> asyncio.AbstractEventLoop:
        try:
            return get_event_loop()
        except RuntimeError:
            if not hasattr(_this_thread, "afterwards"):
                raise
        asyncio.set_event_loop(loop := asyncio.new_event_loop())
        _this_thread.afterwards.callback(loop.close)
        return loop

    asyncio.get_event_loop = get_or_make
