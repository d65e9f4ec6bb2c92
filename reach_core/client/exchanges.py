"""Reading what a call and its model said to each other. `models/exchanges.py` says how that is stored."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct, convert, json

from reach_core.calls.connection import Connection
from reach_core.calls.stored import Stored, load_one, load_task
from reach_core.models import exchanges
from reach_core.models.adapter import Tool
from reach_core.models.messages import Message, ToolCall
from reach_core.protocol import keys
from reach_core.protocol.envelope import payload_of
from reach_core.protocol.events import ToolUse
from reach_core.protocol.ids import time_of
from reach_core.protocol.journal import Entry, read_entries
from reach_core.protocol.records import Call, ModelAttempt, read_note
from reach_core.protocol.usage import NO_USAGE, Usage

_LINK_LENGTH = len(exchanges.link("", None))


class Turn(Struct, kw_only=True):
    """One reply of the model, with the tools that it called."""

    id: str
    text: str | None
    """`None` while no usable reply has come."""
    requests: list[ModelAttempt]
    """Those for this reply, failed ones included."""
    duration: float
    usage: Usage
    """Of those requests together. The tools have their own."""
    tools: list[ToolUse]


class Exchange(Struct, kw_only=True):
    """One `ctx.complete` with tools, a history or files. It is finished if its last turn has text and no tools."""

    id: str
    system_prompt: str
    user_prompt: str
    files: list[str]
    """Their names."""
    tools: list[Tool]
    earlier_messages: int
    """How many messages of a history came before it."""
    turns: list[Turn]


async def read_exchanges(connection: Connection, message_id: str) -> list[Exchange]:
    """Oldest first. Turns that an operator's action has replaced are left out."""
    transcript = await Transcript.load(connection, (await load_one(connection, message_id)).call)
    if not transcript.openings:
        return []
    [notes] = await connection.store.read([keys.notes(message_id)])
    requests = defaultdict(list)
    for note in (read_note(notes[id]) for id in sorted(notes)):
        if isinstance(note, ModelAttempt):
            requests[note.turn].append(note)
    return [transcript.exchange(id, requests) for id in transcript.openings]


class Transcript:
    """A call's journal, with what its tools' children have come to."""

    def __init__(self, entries: list[Entry]) -> None:
        self.openings = {e.id: e for e in entries if e.kind == exchanges.OPENING and e.value is not None}
        # Entries are oldest first, so where one has replaced another, the later is kept.
        self._replies = {e.key[:_LINK_LENGTH]: e for e in entries if e.kind == "model" and e.key}
        self._tools = {e.state[exchanges.PLACE]: e for e in entries if exchanges.PLACE in e.state}
        self._children: dict[str, Stored] = {}
        self._results: dict[str, bytes | None] = {}
        self._usage: defaultdict[str | None, Usage] = defaultdict(Usage)

    @classmethod
    async def load(cls, connection: Connection, call: Call) -> "Transcript":
        [journal] = await connection.store.read([keys.journal(call.message_id)])
        transcript = cls([entry for entry in read_entries(journal) if entry.edition >= call.restarted_in])
        if children := {entry.child for entry in transcript._tools.values() if entry.child}:
            await transcript._load_children(connection, call.task_id, children)
        return transcript

    async def _load_children(self, connection: Connection, task_id: str, children: set[str]) -> None:
        family = await load_task(connection, task_id)
        self._children = {each.call.message_id: each for each in family if each.call.message_id in children}
        origins = {each.call.message_id: each.call.origin for each in family}
        for call in (each.call for each in reversed(family)):  # so a call's descendants are summed before it is
            self._usage[call.origin] += call.usage
            if call.origin == call.message_id:
                self._usage[origins.get(call.parent_message_id or "")] += self._usage[call.origin]
        ended = {id: outcome for id, child in self._children.items() if (outcome := child.outcome)}
        places = [(keys.results(task_id, outcome.agent), outcome.message_id) for outcome in ended.values()]
        self._results = dict(zip(ended, await connection.store.pick(places), strict=True))

    def exchange(self, id: str, requests: dict[str, list[ModelAttempt]]) -> Exchange:
        opening = self._opening(id)
        turns = [
            Turn(
                id=entry.id,
                text=reply.text if reply else None,
                requests=requests[entry.id],
                duration=sum(request.duration for request in requests[entry.id]),
                usage=sum((request.usage for request in requests[entry.id]), NO_USAGE),
                tools=[self._use(call, tool, opening) for call, tool in calls],
            )
            for entry, reply, calls in self._turns(id)
            if reply or requests[entry.id]
        ]
        return Exchange(
            id=id,
            system_prompt=opening.system_prompt,
            user_prompt=opening.user_prompt,
            files=opening.files,
            tools=[given.as_told() for given in opening.tools],
            earlier_messages=opening.earlier_messages,
            turns=turns,
        )

    def messages(self, id: str) -> list[Message]:
        """What followed the user's message in that exchange. A call without a result gets one that says so."""
        opening, messages = self._opening(id), []
        for _, reply, calls in self._turns(id):
            if reply:
                messages.append(reply)
                messages += [self._result(call, tool, opening) or exchanges.no_result(call) for call, tool in calls]
        return messages

    def has_failed(self, id: str) -> bool:
        """Whether that exchange ended with an exception that no retry is due for, as when its agent caught it."""
        for reply, _, calls in list(self._turns(id))[-1:]:
            entries = [reply, *(tool for _, tool in calls if tool)]
            return any(entry.error and not entry.redo for entry in entries if not entry.child)
        return False

    def size_of_setup(self, id: str) -> int:
        """The characters that each request of that exchange holds beside its messages."""
        opening = self._opening(id)
        return len(opening.system_prompt) + len(json.encode([given.as_told() for given in opening.tools]))

    def ended_as(self, id: str, mark: str) -> bool:
        """Whether that exchange ended with a request that was `exchanges.TOO_LONG`, or `exchanges.REJECTED`."""
        return any(entry.error and entry.state.get(mark) for entry, _, _ in self._turns(id))

    def _opening(self, id: str) -> exchanges.Opening:
        return convert(json.decode(self.openings[id].value or ""), exchanges.Opening)

    def _turns(self, id: str) -> Iterator[tuple[Entry, Message | None, list[tuple[ToolCall, Entry | None]]]]:
        link = exchanges.link(id, json.decode(self.openings[id].value or ""))
        while entry := self._replies.get(link):
            if entry.value is None:
                yield entry, None, []
                return
            value = json.decode(entry.value)
            reply, link = exchanges.recall_reply(value), exchanges.link(entry.id, value)
            tools = [self._tools.get(exchanges.place(link, position)) for position in range(len(reply.tool_calls))]
            yield entry, reply, list(zip(reply.tool_calls, tools, strict=True))

    def _result(self, call: ToolCall, entry: Entry | None, opening: exchanges.Opening) -> Message | None:
        if entry and entry.value is not None:
            return exchanges.recall_result(call, json.decode(entry.value))
        child = self._children.get(entry.child or "") if entry else None
        if not child or not (outcome := child.outcome):
            return None
        if response := self._results[child.call.message_id]:
            return exchanges.result(call, json.decode(payload_of(response)), opening.max_tool_result)
        return exchanges.failure(call, outcome.code, outcome.reason, opening.max_tool_result)

    def _use(self, call: ToolCall, entry: Entry | None, opening: exchanges.Opening) -> ToolUse:
        use = ToolUse(id=call.id, name=call.name, arguments=call.arguments)
        if result := self._result(call, entry, opening):
            use.result, use.is_error, use.files = result.text, result.is_error, [file.name for file in result.files]
        if entry:
            use.started_at = time_of(entry.child or entry.id)
            use.duration = entry.state.get(exchanges.SECONDS, 0) if result else None
        if entry and (child := self._children.get(entry.child or "")):
            use.message_id, use.usage = entry.child, self._usage[entry.child]
            use.duration = child.outcome.at - child.call.created_at if child.outcome else None
        return use
