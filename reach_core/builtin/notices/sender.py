"""Sends each stored notice to each escalator until it is accepted. Escalators go at their own pace."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from time import monotonic

from msgspec import json, structs

from reach_core import Notice, StoreUnavailable
from reach_core.builtin.notices.escalators import GuardedEscalator, create_escalators
from reach_core.builtin.notices.masking import masked_reason
from reach_core.builtin.notices.receivers import Receivers
from reach_core.extend import Host, first_id_at, get_logger, keys
from reach_core.storage import EVERYTHING, Change, Delete, Equals, Put, Unindex, When

Link = Callable[[Notice], Awaitable[str | None]]

_AT_ONCE = 1000
_LONGEST_PAUSE = 300
_FINISH_WITHIN = 10
_FROM_THE_TOP_EVERY = 30


class Sender:
    def __init__(self, host: Host, links: list[Link]) -> None:
        self._host = host
        self._channels = [_Channel(host, label, each, links) for label, each in create_escalators(host).items()]
        self._due = asyncio.Event()

    async def run(self) -> None:
        self._host.listen(self._hear)
        while True:
            self._due.clear()
            with suppress(StoreUnavailable):
                await self._look()
            await asyncio.sleep(0.05)
            with suppress(TimeoutError):
                # Not `wait_for`, which on Python 3.11 loses a cancel that comes just as the event is set.
                async with asyncio.timeout(1):
                    await self._due.wait()

    async def finish(self) -> None:
        """Give every waiting notice one try, unless another worker will."""
        with suppress(TimeoutError, StoreUnavailable):
            async with asyncio.timeout(0 if self._host.is_store_away else _FINISH_WITHIN):
                for channel in self._channels:
                    channel.from_the_top_at = 0
                while await self._look() or any(channel.untried for channel in self._channels):
                    await asyncio.sleep(0.01)
        for channel in self._channels:
            channel.abandon()
            await channel.escalator.close()

    def _hear(self, topics: Sequence[str]) -> None:
        if keys.NOTICES in topics or EVERYTHING in topics:
            self._due.set()

    async def _look(self) -> bool:
        return any([await channel.look() for channel in self._channels])


class _Channel:
    """The notices on their way to one escalator. A notice's record gets a mark from each, and goes with the last."""

    def __init__(self, host: Host, label: str, escalator: GuardedEscalator, links: list[Link]) -> None:
        self.escalator = escalator
        self.untried: set[str] = set()
        """The notices being sent whose first try has not ended."""
        self._host = host
        self._receivers = Receivers(host)
        self._links = links
        self._label = label
        self._marks: set[str] = set()
        self._sending: dict[str, asyncio.Task[None]] = {}
        self._looking = asyncio.Lock()
        self._after = ""
        self.from_the_top_at = 0.0
        """When to read the whole list of notices again, instead of only those past `_after`."""
        self._quiet_until = 0.0

    async def look(self) -> bool:
        """Start on notices that this escalator has not accepted, and say whether there were any."""
        async with self._looking:
            store, found = self._host.store, False
            if not await self._is_sent_from_here():
                return False
            if monotonic() > self.from_the_top_at:
                self._after, self.from_the_top_at = "", monotonic() + _FROM_THE_TOP_EVERY
            while room := _AT_ONCE - len(self._sending):
                if not (page := await store.scan(keys.NOTICES, after=self._after, limit=room)):
                    # A notice is stored a little after its id is made, so the next look starts some way back.
                    self._after = min(self._after, first_id_at(self._host.now() - 10))
                    break
                ids = [id for id in page if id not in self._sending]
                # Asked again: a worker with real escalators may just have started, and have made these notices.
                if ids and not await self._is_sent_from_here():
                    break
                if ids:
                    self._marks = await self._marks_needed()
                for id, record in zip(ids, await store.read([*map(keys.notice, ids)]), strict=True):
                    if record and (f"sent:{self._label}" not in record or record.keys() >= self._marks):
                        self._sending[id], found = self._host.spawn(self._deliver(id, record)), True
                        self.untried.add(id)
                self._after = page[-1]
            return found

    def abandon(self) -> None:
        for task in self._sending.values():
            task.cancel()
        self._sending.clear()
        self.untried.clear()
        self.from_the_top_at = 0

    async def _is_sent_from_here(self) -> bool:
        """Also stops sending, if another worker has taken over."""
        is_here = (await self._receivers.senders()).get(self._label) == self._host.worker_id
        if not is_here:
            self.abandon()
        return is_here

    async def _marks_needed(self) -> set[str]:
        labels = {self._label, *await self._receivers.senders(), *await self._receivers.seen_lately()}
        return {f"sent:{label}" for label in labels}

    async def _deliver(self, id: str, record: dict[str, bytes]) -> None:
        key, mark, pause = keys.notice(id), f"sent:{self._label}", 1
        while mark not in record and not await self._try(json.decode(record["notice"], type=Notice)):
            self.untried.discard(id)
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)
        last = When([Equals(key, mark, b"1") for mark in self._marks], [Delete(key), Unindex(keys.NOTICES, id)])
        change = Change([Equals(key, "notice", record["notice"])], [Put(key, {mark: b"1"}), last], [])
        await self._host.apply(change, patient=True, urgent=False)
        self.untried.discard(id)
        del self._sending[id]

    async def _try(self, notice: Notice) -> bool:
        try:
            url = None
            for link in self._links:
                url = url or await link(notice)
            reason = await masked_reason(self._host, notice) if self.escalator.masks else notice.reason
            await self.escalator.send(structs.replace(notice, reason=reason, url=url, command=_command(notice)))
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
    if notice.kind == "approval":
        return f"reach review approve {notice.message_id}"
    if notice.kind == "unread":
        return f"reach trace {notice.task_id}"
    return f"reach review retry {notice.message_id}"
