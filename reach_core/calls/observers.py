"""Tells observers what was committed, from threads of their own, so that none can fail or slow a task."""

import asyncio
import logging
import threading
from collections.abc import Sequence
from queue import SimpleQueue

from msgspec import structs

from reach_core.protocol.events import Event, Observer, ToolEvent
from reach_core.protocol.records import Call

_BACKLOG = 50_000
_CLOSE_WITHIN = 5


def snapshot(call: Call) -> Call:
    return structs.replace(call, history=call.history.copy())


class Observers:
    def __init__(self, observers: Sequence[tuple[str, Observer]]) -> None:
        self._feeds = [_Feed(plugin, observer) for plugin, observer in observers]
        self.watching = bool(observers)
        self.watching_tools = any(hasattr(observer, "observe_tool") for _, observer in observers)

    def emit(self, event: Event | ToolEvent) -> None:
        for feed in self._feeds:
            if feed.events.qsize() < _BACKLOG:
                feed.events.put(event)
            else:
                feed.warn("falls behind, so events are dropped")

    async def close(self) -> None:
        for feed in self._feeds:
            feed.events.put(None)
        await asyncio.gather(*(asyncio.to_thread(feed.join, _CLOSE_WITHIN) for feed in self._feeds))


class _Feed(threading.Thread):
    def __init__(self, plugin: str, observer: Observer) -> None:
        super().__init__(name=plugin, daemon=True)
        self.events: SimpleQueue[Event | ToolEvent | None] = SimpleQueue()
        self._observer = observer
        self._warnings: set[str] = set()
        self.start()

    def run(self) -> None:
        while True:
            event = self.events.get()
            try:
                if isinstance(event, ToolEvent):
                    if observe_tool := getattr(self._observer, "observe_tool", None):
                        observe_tool(event)
                elif event:
                    self._observer.observe(event)
                elif close := getattr(self._observer, "close", None):
                    close()
            except Exception as error:
                self.warn(f"raised {type(error).__name__}", error)
            if not event:
                return

    def warn(self, problem: str, error: Exception | None = None) -> None:
        if problem not in self._warnings:
            self._warnings.add(problem)
            logging.getLogger("reach").warning("the observer of plugin %s %s", self.name, problem, exc_info=error)
