"""Tickets from earlier inspections, kept in the store so that all workers know the same ones.

- A ticket keeps the rank that it got when its id was first seen, and an inspection sees nothing beyond the last of its
  own tickets. So inspecting a file again, after a crash or a month later, compares it with the same tickets.
- The text that is kept is that of the task that was submitted last. So a late retry cannot undo an edit.
- An inspection reads, and then writes all that it changes in one commit, provided that the version is still the one
  that it read. So inspections that run at once end as if they had run in turn.

An inspection reads every ticket's entry, a page at a time. Texts are stored apart, and read only for a model.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from reach_agent_inspection.history_file import HistoryFile
from reach_agent_inspection.settings import InspectionSettings
from reach_agent_inspection.tickets import Ticket
from reach_core import Failure, Reach
from reach_core.extend import Host, keys
from reach_core.storage import Add, Change, Delete, Equals, Put

if TYPE_CHECKING:
    from reach_agent_inspection.history_pages import Entry, Pages
    from reach_agent_inspection.wording import Wording

_VERSION = "version"
_PAGES = "pages"
_BEFORE_ALL = -(2**48)
"""Added to the places in a history file, since its tickets were inspected before any that the store has seen."""


@asynccontextmanager
async def open_history(name: Path, reach: Reach) -> AsyncIterator["History"]:
    yield History(name, reach)


class History:
    """The history of this name. If a history file has the name too, its tickets are taken over."""

    def __init__(self, name: Path, reach: Reach) -> None:
        self._host = Host(reach)
        self._file = HistoryFile(reach.config.root / name.expanduser())
        # Three records: the pages of entries, the texts by id, and the head. The head holds the version, which every
        # change raises, and the last ticket that was copied from each history file.
        self._entries, self._texts, self._head = (
            keys.of_plugin("inspection", f"{part}:{_field(name.as_posix())}") for part in ("entries", "texts", "head")
        )
        self._turn = asyncio.Lock()  # inspections in one process would only make each other start again

    async def remember(self, tickets: list[Ticket], task_id: str) -> dict[str, "Wording"]:
        """Store the tickets, which come earliest first. Return them and all that were known before them, in order."""
        if len({ticket.id for ticket in tickets} - {""}) < len(tickets):
            raise Failure(
                "[inspection] history needs a different id on each ticket; [inspection.columns] id names the column"
            )
        async with self._turn:
            await self._take_over_file()
            entries = await asyncio.to_thread(_entries_of, tickets, task_id)
            pages = await self._merge(entries, tickets)
        return pages.up_to(entries)

    async def recall(self, ids: list[str]) -> list[Ticket]:
        """The remembered tickets with these ids."""
        texts = await self._pick(self._texts, [_field(id) for id in ids])
        if None in texts:
            raise Failure("the history lacks a ticket that inspect.similar found in its own")
        return [Ticket.model_validate_json(text) for text in texts if text]

    async def forget(self) -> None:
        """Delete every ticket. A file that has been taken over is not taken over again."""
        change = Change([], [Delete(self._entries), Delete(self._texts), Add(self._head, {_VERSION: 1})], [])
        await self._host.apply(change)

    async def _take_over_file(self) -> None:
        """A part at a time, noting how far it got, so that the next attempt goes on from there."""
        if not (edition := self._file.edition()):
            return
        [progress] = await self._pick(self._head, [edition])
        last = int(progress or 0)
        while part := await asyncio.to_thread(self._file.read, after=last):
            tickets, last = await asyncio.to_thread(self._redact, list(part.values())), max(part)
            entries = await asyncio.to_thread(_entries_of, tickets, task_id="")
            for entry, place in zip(entries, part, strict=True):
                entry.rank = _BEFORE_ALL + place
            await self._merge(entries, tickets)
            await self._host.apply(Change([], [Put(self._head, {edition: b"%d" % last})], []), patient=True)

    def _redact(self, tickets: list[Ticket]) -> list[Ticket]:
        """The rules that a history file was written under may have missed secrets that today's find."""
        from reach_agent_inspection.sensitive import Scanner

        return Scanner(self._host.config.section("inspection", InspectionSettings).sensitive).redact(tickets)

    async def _merge(self, entries: list["Entry"], tickets: list[Ticket]) -> "Pages":
        while True:
            version, pages = await self._read()
            texts = {}
            for entry, ticket in zip(entries, tickets, strict=True):
                if pages.merge(entry):
                    texts[_field(ticket.id)] = ticket.model_dump_json(exclude={"created"}).encode()
            change = Change([Equals(self._head, _VERSION, version)], [], [])
            if changed := {str(number): page for number, page in pages.encode_changed().items()}:
                changed[_PAGES] = b"%d" % pages.count
                change.operations += Put(self._entries, changed), Add(self._head, {_VERSION: 1})
            if texts:
                change.operations.append(Put(self._texts, texts))
            if await self._host.apply(change, patient=True, urgent=False):
                return pages

    async def _read(self) -> tuple[bytes | None, "Pages"]:
        """The version and the pages. If another worker changes them meanwhile, `_merge` fails to commit and retries."""
        from reach_agent_inspection.history_pages import Pages

        [version] = await self._pick(self._head, [_VERSION])
        [count] = await self._pick(self._entries, [_PAGES])
        pages = Pages()
        for number in range(int(count or 0)):
            [page] = await self._pick(self._entries, [str(number)])
            if page:
                pages.add(page)
        return version, pages

    async def _pick(self, key: str, fields: list[str]) -> list[bytes | None]:
        return await self._host.patiently(partial(self._host.store.pick, [(key, field) for field in fields]))


def _entries_of(tickets: list[Ticket], task_id: str) -> list["Entry"]:
    from reach_agent_inspection.history_pages import Entry
    from reach_agent_inspection.wording import Wording

    return [Entry(ticket.id, task_id, Wording.of(ticket)) for ticket in tickets]


def _field(name: str) -> str:
    """Any text, as a name that is safe in every store."""
    return name.encode().hex()
