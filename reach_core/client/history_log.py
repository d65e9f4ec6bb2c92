"""How a session's history is stored: as a log of its exchanges, which is only ever appended to.

So what a task has read is known by two numbers, and it reads the same again if it is reopened. An exchange is logged
when it begins, and again when it has its answer; a later item takes the place of an earlier one. Nothing is logged
turn by turn. Until its answer an exchange is *open*, and one field lists the open ones of all the session's histories.
If one stops on the way, as by a cancel, it is closed with what the call's journal holds: by its next reader, or
else just before retention deletes that journal.

Messages and files have fields of their own, named by their content, so each is stored once however many items hold it.
"""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct, json, structs

from reach_core.calls.connection import Connection
from reach_core.calls.results import replaced_calls
from reach_core.calls.stored import load
from reach_core.client.exchanges import Transcript
from reach_core.models.exchanges import REJECTED, TOO_LONG, without_last_results
from reach_core.models.messages import File, Message
from reach_core.models.trimming import latest_within, size_of, with_short_results
from reach_core.protocol import keys
from reach_core.protocol.codec import digest
from reach_core.protocol.records import Call
from reach_core.protocol.states import ENDED
from reach_core.storage import Change, Equals, Guard, Put

_T = TypeVar("_T")
_Apply = Callable[[Change], Awaitable[bool]]
NAME = "name"
"""In the state of a reading's entry: which history was read."""
_PAGE = 200
_OPEN = "history:open"
_LEAST_SHARE_TO_BLAME = 0.1
"""If a conversation is a smaller part of a request that was too long, the system prompt and the tools are the cause."""


class Start(Struct, frozen=True, array_like=True):
    """When a task first read the history."""

    id: str
    """It sorts by time, and gives the task's exchanges their place."""
    length: int
    """Of the log then. The items up to there are all that the task ever sees of other tasks."""


class Item(Struct, kw_only=True, omit_defaults=True):
    """One exchange, as it stood at some time."""

    task_id: str
    start: Start
    message_id: str
    edition: int = 0
    """A call that runs again logs all its exchanges again, and those of its earlier editions no longer count."""
    ordinal: int = 0
    """Which of the call's exchanges it is."""
    exchange: str
    replaces: tuple[str, ...] = ()
    """The calls whose place this one has taken, after an edit or a rollback."""
    parts: tuple[str, ...] = ()
    """The fields that hold its messages."""
    size: int = 0
    shortened_size: int = 0
    is_open: bool = False
    size_before: int = 0
    """While it is open: the size of the history that it was given."""
    limit: int | None = None
    """If it was too long for the model: the size that the history is kept within from then on."""

    @property
    def place(self) -> tuple[str, str]:
        return self.start.id, self.exchange

    def as_open(self, given: Iterable[Message]) -> "Item":
        return structs.replace(self, is_open=True, size_before=size_of(given))

    def supersedes(self, earlier: "Item") -> bool:
        if earlier.message_id != self.message_id:
            return earlier.message_id in self.replaces
        return earlier.edition != self.edition or earlier.ordinal == self.ordinal


_read_open_items = json.Decoder(dict[str, list[Item]]).decode


class Head(NamedTuple):
    """Where a log ends. A change that is made from it is refused if another has come first."""

    length: int
    open_items: dict[str, list[Item]]
    """Of the whole session, by the history's name."""
    fields: dict[str, bytes]
    """The two above as they are stored, for the change's guards."""


class Reading(Struct):
    """What a journal records of `ctx.history()`."""

    start: Start
    length: int
    """Of the log. Between the task's start and this, the call sees only what the other calls of its task have said."""
    size: int
    edition: int
    replaced: dict[str, str]


class HistoryLog:
    def __init__(self, connection: Connection, session: str, name: str, *, patient: bool = True) -> None:
        """Reads that are `patient` wait out an outage of the store."""
        self._connection = connection
        self._retrying = connection.patiently if patient else _once
        self._key = keys.kept_for_session(session)
        self._name = name
        self._prefix = f"history:{digest(name)[:16]}"
        self._items: dict[int, Item] = {}

    # Reading.

    async def head(self) -> Head:
        fields = await self._read([self._prefix, _OPEN])
        open_items = _read_open_items(fields.get(_OPEN, b"{}"))
        return Head(int(fields.get(self._prefix, 0)), open_items, fields)

    async def start_of(self, task_id: str) -> Start | None:
        field = f"{self._prefix}:task:{task_id}"
        stored = (await self._read([field])).get(field)
        return json.decode(stored, type=Start) if stored else None

    async def backwards(self, length: int, *, down_to: int = 0) -> AsyncIterator[tuple[int, Item]]:
        """The items with their numbers, from `length` down to the one after `down_to`."""
        for top in range(length, down_to, -_PAGE):
            numbers = range(top, max(top - _PAGE, down_to), -1)
            fields = {f"{self._prefix}:{number}": number for number in numbers if number not in self._items}
            for field, stored in (await self._read(list(fields))).items():
                self._items[fields[field]] = json.decode(stored, type=Item)
            for number in numbers:
                if number in self._items:  # or else the session has been forgotten meanwhile
                    yield number, self._items[number]

    async def latest(self, length: int, size: float, is_visible: Callable[[int, Item], bool]) -> list[Item]:
        """The visible exchanges that count, in order: all the latest that fill `size`, and perhaps some before."""
        found: dict[tuple[str, int], Item] = {}
        editions: dict[str, int] = {}
        replaced: set[str] = set()
        room, sizes_by_start = size, Counter[int]()
        async for number, item in self.backwards(length):
            # A reopened task's items come late in the log. They count as latest only once the walk is at its start.
            if (room := room - sizes_by_start.pop(number, 0)) < 0:
                break
            if not is_visible(number, item) or item.message_id in replaced:
                continue
            replaced.update(item.replaces)
            is_current = editions.setdefault(item.message_id, item.edition) == item.edition
            if is_current and found.setdefault((item.message_id, item.ordinal), item) is item:
                fitting = (each for each in (item.size, item.shortened_size) if each <= size)
                sizes_by_start[item.start.length] += next(fitting, 0)
        return sorted(found.values(), key=lambda item: item.place)

    async def messages(self, items: Sequence[Item]) -> list[list[Message]]:
        stored = await self._read(list({part for item in items for part in item.parts}))
        parts = {field: json.decode(data) for field, data in stored.items()}
        listed = {file["content"] for part in parts.values() for each in part for file in each.get("files", ())}
        contents = await self._read(list(listed))
        if len(contents) < len(listed):  # the session has just been forgotten
            return [[] for _ in items]
        return [[_unpack(each, contents) for part in item.parts for each in parts.get(part, ())] for item in items]

    async def as_read(
        self, call: Call, reading: Reading, own: Sequence[tuple[Item, list[Message]]] = ()
    ) -> tuple[list[Message], bool]:
        """What the call sees, with its `own` exchanges, and whether another call was in the middle of one."""
        items = await self.latest(reading.length, reading.size, partial(_is_visible, call, reading))
        closed = [item for item in items if not item.is_open]
        exchanges = [*zip(closed, await self.messages(closed), strict=True), *own]
        exchanges.sort(key=lambda exchange: exchange[0].place)
        size = min([reading.size, *(item.limit for item, _ in exchanges if item.limit is not None)])
        return latest_within([messages for _, messages in exchanges], size), len(closed) < len(items)

    async def what_happened(self, item: Item, *, within: str | None = None) -> tuple[Item, list[Message]] | None:
        """An open exchange with all that its journal has. `None` if it is in the task `within`, and still goes on.

        If it ran no tool and got no answer, nothing of it is kept.
        """
        closed = structs.replace(item, is_open=False, size_before=0)
        if not (found := await self._retrying(lambda: load(self._connection, [item.message_id]))):
            return closed, []
        call = found[0].call
        transcript = await self._retrying(lambda: Transcript.load(self._connection, call))
        if item.exchange not in transcript.openings:
            return closed, []
        if item.task_id == within and call.state not in ENDED and not transcript.has_failed(item.exchange):
            return None
        [asked], said = await self.messages([item]), transcript.messages(item.exchange)
        if transcript.ended_as(item.exchange, TOO_LONG):
            conversation = item.size_before + item.size + size_of(said)
            if conversation >= _LEAST_SHARE_TO_BLAME * (conversation + transcript.size_of_setup(item.exchange)):
                closed.limit = conversation // 2
            said = with_short_results(said)
        elif transcript.ended_as(item.exchange, REJECTED):
            said = without_last_results(said)
        return closed, [*asked, *said] if said else []

    async def replaced_in(self, task_id: str) -> dict[str, str]:
        """The task's calls that an edit or a rollback has left behind, each with its agent."""
        connection = self._connection
        ids = await self._retrying(lambda: replaced_calls(connection, task_id))
        calls = await self._retrying(lambda: load(connection, list(ids)))
        return {stored.call.message_id: stored.call.agent for stored in calls}

    # Writing.

    async def close_stopped(self, apply: _Apply, is_due: Callable[[Item], bool], *, within: str | None = None) -> Head:
        """Close the open exchanges that are due, except those that still go on in the task `within`."""
        while True:
            head = await self.head()
            for item in filter(is_due, head.open_items.get(self._name, ())):
                if happened := await self.what_happened(item, within=within):
                    await apply(self.appending(head, *happened))
                    break
            else:
                return head

    def starting(self, task_id: str, start: Start) -> Change:
        field = f"{self._prefix}:task:{task_id}"
        return Change([Equals(self._key, field, None)], [Put(self._key, {field: json.encode(start)})], [])

    def appending(self, head: Head, item: Item, messages: Sequence[Message]) -> Change:
        fields: dict[str, bytes] = {}
        # The user's message is a part by itself, since the item for the exchange's beginning has it too.
        parts = [[_pack(message, fields) for message in part] for part in (messages[:1], messages[1:]) if part]
        names = tuple(_keep(json.encode(part), fields) for part in parts)
        shortened_size = size_of(with_short_results(messages))
        item = structs.replace(item, parts=names, size=size_of(messages), shortened_size=shortened_size)
        fields[f"{self._prefix}:{head.length + 1}"] = json.encode(item)
        fields[self._prefix] = b"%d" % (head.length + 1)

        still_open = [other for other in head.open_items.get(self._name, ()) if not item.supersedes(other)]
        if item.is_open:
            still_open.append(item)
        open_items = head.open_items | {self._name: still_open}
        fields[_OPEN] = json.encode({name: items for name, items in open_items.items() if items})
        is_unchanged: list[Guard] = [Equals(self._key, name, head.fields.get(name)) for name in (self._prefix, _OPEN)]
        return Change(is_unchanged, [Put(self._key, fields)], [])

    async def _read(self, fields: list[str]) -> dict[str, bytes]:
        if not fields:
            return {}
        [record] = await self._retrying(lambda: self._connection.store.read([self._key], fields))
        return record


async def _once(request: Callable[[], Awaitable[_T]]) -> _T:
    return await request()


def _is_visible(call: Call, reading: Reading, number: int, item: Item) -> bool:
    if item.task_id != call.task_id:
        return number <= reading.start.length
    return item.message_id != call.message_id and item.message_id not in reading.replaced


def _keep(content: bytes, fields: dict[str, bytes]) -> str:
    field = f"history:content:{sha256(content).hexdigest()[:32]}"
    fields[field] = content
    return field


def _pack(message: Message, fields: dict[str, bytes]) -> dict[str, Any]:
    packed = message.model_dump(mode="json", exclude_defaults=True, exclude={"files"})
    if message.files:
        packed["files"] = [{"content": _keep(f.content, fields), "name": f.name, "type": f.type} for f in message.files]
    return packed


def _unpack(packed: dict[str, Any], contents: dict[str, bytes]) -> Message:
    files = [File(**file | {"content": contents[file["content"]]}) for file in packed.get("files", ())]
    return Message.model_validate(packed | {"files": files})
