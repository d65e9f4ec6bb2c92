"""`ctx.history()`: what a call reads of its session's history, and how its own exchanges get there.

The journal records only how long the history's log was, since the log never changes. A call's own exchanges are not
read back from there: a replay says them again, perhaps differently after an operator's action.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from msgspec import convert, structs, to_builtins
from pydantic import PrivateAttr

from reach_core import Context, History, Message, StoreUnavailable, UsageError
from reach_core.extend import Effect, EffectKind, Host, effect, history_log

HISTORY = EffectKind("history", if_unmatched="review_unless_last")
_LOGGED = "logged"
"""In the state of an opening's entry: which edition of the call last logged the exchange, and with which answer."""


async def close_exchanges_of(host: Host, session: str, task_id: str, *, may_write: bool) -> bool:
    """Log what happened in the task's exchanges that stopped on their way. `False` if any is left open."""

    def is_its_own(item: history_log.Item) -> bool:
        return item.task_id == task_id

    async def histories_left() -> list[str]:
        # Whatever its name, a log's head lists the open exchanges of all the session's histories.
        head = await host.history_log(session, "").head()
        return [name for name, items in head.open_items.items() if any(map(is_its_own, items))]

    if not (names := await histories_left()) or not may_write:
        return not names
    with suppress(StoreUnavailable):
        for name in names:  # `within`, since an operator may have reopened the task just now
            await host.history_log(session, name).close_stopped(host.apply, is_its_own, within=task_id)
    return not await histories_left()


class Speaker:
    """One run of one call, as a reader and writer of one history."""

    def __init__(self, log: history_log.HistoryLog, name: str) -> None:
        self.log = log
        self.name = name
        self.exchanges_begun = 0
        self.last_link = ""
        """Names the latest reply in this run's own exchanges."""
        self.said: list[tuple[history_log.Item, list[Message]]] = []
        """Those exchanges."""

    async def read(self, ctx: Context) -> "SessionHistory":
        async with effect(ctx, HISTORY, "the history", {"name": self.name}, output=Any) as recorded:
            call, size = recorded.call, recorded.options.max_history
            if not recorded.has_value:
                recorded.set_value(to_builtins(await self._first_reading(recorded)))
                recorded.state[history_log.NAME] = self.name
                await recorded.save()
            reading = convert(recorded.value, history_log.Reading)
            if reading.edition == call.edition:  # only an operator's retry brings in a changed `max_history`
                size = reading.size
            if await self.log.start_of(call.task_id) != reading.start:  # the session has been forgotten since
                reading = structs.replace(reading, start=history_log.Start(reading.start.id, 0), length=0)
            messages, is_taken = await self.log.as_read(call, structs.replace(reading, size=size), self.said)
        return SessionHistory.of(self, reading, messages, is_taken=is_taken)

    async def _first_reading(self, recorded: Effect[Any]) -> history_log.Reading:
        """Also brings into the log what happened in the exchanges that stopped on their way."""
        log, call, size = self.log, recorded.call, recorded.options.max_history
        head = await log.close_stopped(
            recorded.apply, lambda item: item.message_id != call.message_id, within=call.task_id
        )
        while not (start := await log.start_of(call.task_id)):
            await recorded.apply(log.starting(call.task_id, history_log.Start(recorded.id, head.length)))
        return history_log.Reading(start, head.length, size, call.edition, await log.replaced_in(call.task_id))

    async def append(
        self, within: Effect[Any], item: history_log.Item, messages: list[Message], *, alone_since: int | None = None
    ) -> None:
        """With `alone_since`, refuse if another call of the task has appended since the log had that length."""
        while True:
            head = await self.log.head()
            since = head.length if alone_since is None else alone_since
            async for _, other in self.log.backwards(head.length, down_to=since):
                if other.task_id == item.task_id and other.message_id != item.message_id:
                    raise self.conflict()
            if await within.apply(self.log.appending(head, item, messages)):
                return

    def conflict(self) -> UsageError:
        return UsageError(
            f"two model calls append to the history {self.name!r} at once. "
            "Let one finish before the other awaits ctx.history(), or give each a history of its own"
        )


class SessionHistory(History):
    """The tool loop tells it when an exchange begins, when that has its answer, and when it is over."""

    _speaker: Speaker = PrivateAttr()
    _reading: history_log.Reading = PrivateAttr()
    _is_taken: bool = PrivateAttr()
    """Whether another call was in the middle of an exchange when this was read."""
    _item: history_log.Item = PrivateAttr()

    @classmethod
    def of(
        cls, speaker: Speaker, reading: history_log.Reading, messages: list[Message], *, is_taken: bool
    ) -> "SessionHistory":
        history = cls(messages)
        history._speaker, history._reading, history._is_taken = speaker, reading, is_taken
        return history

    @property
    def speaker(self) -> Speaker:
        return self._speaker

    def extend(self, messages: Iterable[Message]) -> None:
        raise UsageError("only ctx.complete adds to a session's history: extend a copy, `History(list(history))`")

    def __copy__(self) -> History:  # type: ignore[override]
        """A plain history, which is not kept."""
        return History(list(self))

    def __deepcopy__(self, memo: object = None) -> History:  # type: ignore[override]
        return self.__copy__()  # messages never change, so they can be shared

    def digest(self) -> str:
        """What was read is recorded, so only the call's own exchanges can differ on a replay."""
        return f"{self._speaker.name}:{self._speaker.last_link}"

    def next_place(self) -> int:
        """Count an exchange that is about to begin. What was read has no bearing on its place."""
        self._speaker.exchanges_begun += 1
        return self._speaker.exchanges_begun - 1

    async def begin(self, opened: Effect[Any], asked: Message) -> None:
        """Log that an exchange begins, unless this edition of the call has."""
        call, speaker, reading = opened.call, self._speaker, self._reading
        self._item = history_log.Item(
            task_id=call.task_id,
            start=reading.start,
            message_id=call.message_id,
            edition=call.edition,
            ordinal=speaker.exchanges_begun - 1,
            exchange=opened.id,
            replaces=tuple(id for id, agent in reading.replaced.items() if agent == call.agent),
        )
        if opened.state.get(_LOGGED, [None])[0] == call.edition:
            return
        must_be_alone = opened.is_new and reading.edition == call.edition
        if must_be_alone and self._is_taken:
            raise speaker.conflict()
        item = self._item.as_open(given=self)
        await speaker.append(opened, item, [asked], alone_since=reading.length if must_be_alone else None)
        opened.state[_LOGGED] = [call.edition, None]
        opened.save_soon()

    async def answered(self, opened: Effect[Any], messages: list[Message], link: str) -> None:
        """Log the whole exchange, unless it is there with this very answer."""
        if opened.state.get(_LOGGED) != (logged := [opened.call.edition, link]):
            await self._speaker.append(opened, self._item, messages)
            opened.state[_LOGGED] = logged
            opened.save_soon()

    def add(self, messages: list[Message], link: str) -> None:
        """The exchange is over, with or without an answer."""
        super().extend(messages)
        self._speaker.said.append((self._item, messages))
        self._speaker.last_link = link
