"""Hints: the topics of the changes that any process has applied.

A hint can be lost. So every few seconds, and whenever the store's feed begins again, listeners hear `EVERYTHING`.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing
from functools import partial

from reach_core.calls.background import Background
from reach_core.calls.reading import patiently
from reach_core.storage import EVERYTHING, Store

_RECHECK_EVERY = 5


class Hints:
    def __init__(self, store: Store, background: Background) -> None:
        self._store = store
        self._background = background
        self._listeners: list[Callable[[Sequence[str]], None]] = []

    def listen(self, listener: Callable[[Sequence[str]], None]) -> None:
        if not self._listeners:
            self._background.keep_running(partial(patiently, self._hear_other_processes))
            self._background.keep_running(self._recheck)
        self._listeners.append(listener)

    def tell(self, topics: Sequence[str]) -> None:
        for listener in self._listeners:
            listener(topics)

    async def _hear_other_processes(self) -> None:
        async with aclosing(self._store.hints()) as hints:
            async for topics in hints:
                self.tell(topics)

    async def _recheck(self) -> None:
        while True:
            await asyncio.sleep(_RECHECK_EVERY)
            self.tell([EVERYTHING])
