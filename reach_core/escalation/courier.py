"""Sends each stored notice to each escalator until it is accepted. Escalators go at their own pace."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from msgspec import json, structs

from reach_core.config import check, suggest
from reach_core.errors import ConfigError, StoreUnavailable
from reach_core.escalation.links import Links
from reach_core.escalation.notice import Escalator, Notice
from reach_core.logs import get_logger
from reach_core.protocol import keys
from reach_core.protocol.ids import first_id_at
from reach_core.storage import EVERYTHING, Change, Delete, Equals, Put, Unindex, When

if TYPE_CHECKING:
    from reach_core.engine.presence import Presence
    from reach_core.engine.runtime import Runtime

_AT_ONCE = 1000
_SEND_WITHIN = 60
_LONGEST_PAUSE = 300
_FINISH_WITHIN = 10
_FROM_THE_TOP_EVERY = 30


def create_escalators(runtime: Runtime) -> dict[str, _Escalator]:
    """One for each `[escalation.X]`, by label; with none configured, the log."""
    kinds = runtime.plugins.by_name("reach_escalators", runtime.config)
    escalators = {}
    for label, table in (runtime.config.escalation or {"log": {}}).items():
        if (name := str(table.get("use", label))) not in kinds:
            hint = suggest(name, kinds) or f'; set use = "NAME" to one of {", ".join(kinds)}, or install its plugin'
            raise ConfigError(f"configuration: escalation.{label}: there is no escalator {name!r}{hint}")
        kind, values = kinds[name][1], {key: value for key, value in table.items() if key != "use"}
        escalators[label] = _Escalator(partial(kind, check(kind.Settings, values, f"escalation.{label}")))
    return escalators


class _Escalator:
    """An escalator, whose constructor may fail for now, and whose `close` may be missing or broken."""

    def __init__(self, make: Callable[[], Escalator]) -> None:
        self._make = make
        self._made: Escalator | None = None
        try:
            self._made = make()
        except ConfigError:
            raise
        except Exception as error:
            get_logger().warning("an escalator failed to start", problem=f"{type(error).__name__}: {error}")

    async def send(self, notice: Notice) -> None:
        self._made = self._made or self._make()
        async with asyncio.timeout(_SEND_WITHIN):
            await self._made.send(notice)

    async def close(self) -> None:
        if close := getattr(self._made, "close", None):
            with suppress(Exception):
                await asyncio.wait_for(close(), _FINISH_WITHIN)


class Courier:
    def __init__(self, runtime: Runtime, presence: Presence) -> None:
        self._session = runtime.session
        self._presence = presence
        escalators = create_escalators(runtime)
        self._routes = [_Route(runtime, presence, label, escalators) for label in escalators]
        self._due = asyncio.Event()

    async def run(self) -> None:
        self._session.listen(self._hear)
        while True:
            self._due.clear()
            with suppress(StoreUnavailable):
                await self._look()
            await asyncio.sleep(0.05)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._due.wait(), 1)

    async def finish(self) -> None:
        """Give every waiting notice one try, unless another worker leads and will."""
        with suppress(TimeoutError, StoreUnavailable):
            async with asyncio.timeout(0 if self._session.is_stalled else _FINISH_WITHIN):
                await self._presence.elect()
                for route in self._routes:
                    route.from_the_top_at = 0
                while await self._look() or any(route.untried for route in self._routes):
                    await asyncio.sleep(0.01)
        for route in self._routes:
            route.abandon()
            await route.escalator.close()

    def _hear(self, topics: Sequence[str]) -> None:
        if keys.NOTICES in topics or EVERYTHING in topics:
            self._due.set()

    async def _look(self) -> bool:
        if self._presence.leads:
            return any([await route.look() for route in self._routes])
        for route in self._routes:
            route.abandon()
        return False


class _Route:
    def __init__(self, runtime: Runtime, presence: Presence, label: str, escalators: dict[str, _Escalator]) -> None:
        self.escalator = escalators[label]
        self._presence = presence
        self.untried: set[str] = set()
        self._session = runtime.session
        self._links = Links(runtime.session, runtime.config)
        self._label = label
        self._marks = [f"sent:{label}" for label in escalators]
        self._sending: dict[str, asyncio.Task[None]] = {}
        self._looking = asyncio.Lock()
        self._after, self.from_the_top_at, self._quiet_until = "", 0.0, 0.0

    async def look(self) -> bool:
        """Start on notices that this escalator has not accepted, and say whether there were any."""
        async with self._looking:
            store, found = self._session.store, False
            if monotonic() > self.from_the_top_at:
                self._after, self.from_the_top_at = "", monotonic() + _FROM_THE_TOP_EVERY
            while room := _AT_ONCE - len(self._sending):
                if not (page := await store.scan(keys.NOTICES, after=self._after, limit=room)):
                    # A commit can land a little after its id was made.
                    self._after = min(self._after, first_id_at(self._session.now() - 10))
                    break
                if ids := [id for id in page if id not in self._sending]:
                    await self._presence.elect()  # or a worker that only logs could take what a newcomer would send
                if not self._presence.leads:
                    break
                for id, record in zip(ids, await store.read([*map(keys.notice, ids)]), strict=True):
                    if record and (f"sent:{self._label}" not in record or record.keys() >= set(self._marks)):
                        self._sending[id], found = self._session.spawn(self._deliver(id, record)), True
                        self.untried.add(id)
                self._after = page[-1]
            return found

    def abandon(self) -> None:
        for task in self._sending.values():
            task.cancel()
        self._sending.clear()
        self.untried.clear()
        self.from_the_top_at = 0

    async def _deliver(self, id: str, record: dict[str, bytes]) -> None:
        key, mark, pause = keys.notice(id), f"sent:{self._label}", 1
        while mark not in record and not await self._try(json.decode(record["notice"], type=Notice)):
            self.untried.discard(id)
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)
        last = When([Equals(key, mark, b"1") for mark in self._marks], [Delete(key), Unindex(keys.NOTICES, id)])
        change = Change([Equals(key, "notice", record["notice"])], [Put(key, {mark: b"1"}), last], [])
        await self._session.send_now(change, patient=True, urgent=False)
        self.untried.discard(id)
        del self._sending[id]

    async def _try(self, notice: Notice) -> bool:
        try:
            url = await self._links.url(notice.message_id)
            await self.escalator.send(structs.replace(notice, url=url, command=_command(notice)))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from error
            if monotonic() > self._quiet_until:
                self._quiet_until = monotonic() + 60
                problem = f"{type(error).__name__}: {error}"
                get_logger().warning("a notice was not accepted; it is kept", escalator=self._label, problem=problem)
            return False
        return True


def _command(notice: Notice) -> str:
    if not notice.message_id:
        return "reach agents"
    if notice.kind == "question":
        return f"reach review complete {notice.message_id} --result JSON"
    return f"reach review retry {notice.message_id}"
