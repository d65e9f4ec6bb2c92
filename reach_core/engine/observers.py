"""Tells observers what was committed, from threads of their own, so that none can fail or slow a task."""

import asyncio
import logging
import threading
from collections.abc import Sequence
from queue import SimpleQueue
from typing import Protocol

from msgspec import Struct, structs

from reach_core.protocol.records import Call, ModelAttempt

_BACKLOG = 50_000
_CLOSE_WITHIN = 5


class CallEvent(Struct, frozen=True):
    """A call made the move `call.history[-1]`. A claim is no commit, so `processing` shows only in the history."""

    call: Call
    ends_task: bool = False


class ModelEvent(Struct, frozen=True):
    """A call sent a request to a model."""

    call: Call
    attempt: ModelAttempt


Event = CallEvent | ModelEvent


class Observer(Protocol):
    """Sees the events of one process, in order. It may also have a `close()`, which is called after the last."""

    def observe(self, event: Event) -> None:
        """May block. An exception is logged once; events are dropped while the observer is 50,000 behind."""


def snapshot(call: Call) -> Call:
    return structs.replace(call, history=call.history.copy())


class Observers:
    def __init__(self, observers: Sequence[tuple[str, Observer]]) -> None:
        self._feeds = [_Feed(plugin, observer) for plugin, observer in observers]
        self.watching = bool(observers)

    def emit(self, event: Event) -> None:
        for feed in self._feeds:
            if feed.events.qsize() < _BACKLOG:
                feed.events.put(event)
            else:
                feed.complain("falls behind, so events are dropped")

    async def close(self) -> None:
        for feed in self._feeds:
            feed.events.put(None)
        await asyncio.gather(*(asyncio.to_thread(feed.join, _CLOSE_WITHIN) for feed in self._feeds))


class _Feed(threading.Thread):
    def __init__(self, plugin: str, observer: Observer) -> None:
        super().__init__(name=plugin, daemon=True)
        self.events: SimpleQueue[Event | None] = SimpleQueue()
        self._observer = observer
        self._complaints: set[str] = set()
        self.start()

    def run(self) -> None:
        while True:
            event = self.events.get()
            try:
                if event:
                    self._observer.observe(event)
                elif close := getattr(self._observer, "close", None):
                    close()
            except Exception as error:
                self.complain(f"raised {type(error).__name__}", error)
            if not event:
                return

    def complain(self, complaint: str, error: Exception | None = None) -> None:
        if complaint not in self._complaints:
            self._complaints.add(complaint)
            logging.getLogger("reach").warning("the observer of plugin %s %s", self.name, complaint, exc_info=error)
