"""All that an evaluation needs of a call that has run, read from a store once. It can be saved as JSON."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct, json

from reach_core import Call, Code, History, NotFound, Reach, State, Usage
from reach_core.extend import Entry, Host, exchanges, history_log

FAILING = frozenset({Code.EXHAUSTED, Code.LATE, Code.MAX_TURNS, Code.TIMEOUT, Code.UNDONE})
"""A call that is in review with one of these has failed by its own doing."""

MODEL_EFFECTS = frozenset({("model", "model answer"), (exchanges.OPENING, "model call")})
"""The kinds and targets of what `ctx.complete` records. These are always made anew."""

_OWN_REQUESTS = ("captured", "recorded")


class Outcome(Struct, kw_only=True):
    """One side of a case. `usage` is `None` for an expected result, which no run has made."""

    output: Any = None
    failure: str | None = None
    usage: Usage | None = None
    model_time: float = 0


class RecordedCall(Struct, kw_only=True, omit_defaults=True):
    """Values are JSON text, just as they were stored."""

    call: Call
    input: str
    result: str | None = None
    handoff: tuple[str, ...] = ()
    """The agents that it chose to pass its result to, ahead of the rest of its route."""
    entries: list[Entry] = []
    abandoned: set[str] = set()
    """The entries that the agent stopped waiting for."""
    children: dict[str, Chain] = {}
    histories: dict[str, str] = {}
    """What `ctx.history` gave, by name."""
    results: dict[str, str] = {}
    """What `ctx.results` gave, by message id."""
    uses_complete: bool = False
    sends_own_requests: bool = False
    usage: Usage = Usage()
    model_time: float = 0

    @property
    def failure(self) -> str | None:
        move = self.call.history[-1]
        has_failed = move.state is State.FAILED or (move.state is State.MANUAL_REVIEW and move.code in FAILING)
        return move.reason if has_failed else None

    def with_descendants(self) -> Iterator[RecordedCall]:
        yield self
        for chain in self.children.values():
            yield from calls_in(chain)


Chain = list[RecordedCall]
"""A call, and the successors that it handed its work to."""


class Recording(Struct, omit_defaults=True):
    chain: Chain
    task_input: str | None = None
    """Set if the chain began in the middle of a task."""

    def outcome(self) -> Outcome | None:
        """`None` if it is still going, waits for a person, or was cancelled."""
        last, spent = self.chain[-1], total(calls_in(self.chain))
        if last.result is not None:
            spent.output = json.decode(last.result)
        elif last.call.state is not State.CANCELLED:
            in_review = (each for each in last.with_descendants() if each.call.state is State.MANUAL_REVIEW)
            spent.failure = next((each.failure for each in (last, *in_review) if each.failure is not None), None)
        return None if last.result is None and spent.failure is None else spent


def calls_in(chain: Chain) -> Iterator[RecordedCall]:
    for recorded in chain:
        yield from recorded.with_descendants()


def total(calls: Iterable[RecordedCall]) -> Outcome:
    """An outcome with only what these calls have spent."""
    usage, model_time = Usage(), 0.0
    for each in calls:
        usage, model_time = usage + each.usage, model_time + each.model_time
    return Outcome(usage=usage, model_time=model_time)


async def read_recording(reach: Reach, call: Call, *, with_route: bool) -> Recording:
    """Without `with_route` it ends where the next stage of the call's pipeline begins. Raises `NotFound`."""
    recording = Recording(await read_chain(reach, call.message_id, 0 if with_route else len(call.route)))
    if call.message_id != call.task_id:
        recording.task_input = bytes((await reach.call(call.task_id)).request.payload).decode()
    return recording


async def read_chain(reach: Reach, message_id: str, stages_left: int = 0) -> Chain:
    chain = [await _read_call(reach, message_id)]
    while (last := chain[-1]).result is not None and last.call.successor:
        successor = await _read_call(reach, last.call.successor)
        route = (successor.call.agent, *successor.call.route)
        if len(route) <= stages_left:
            break
        last.handoff = route[: len(route) - len(last.call.route)]
        chain.append(successor)
    return chain


async def _read_call(reach: Reach, message_id: str) -> RecordedCall:
    detail, host = await reach.call(message_id), Host(reach)
    call, requests = detail.call, detail.model_attempts
    entries, abandoned = await host.journal(call)
    recorded = RecordedCall(
        call=call,
        input=bytes(detail.request.payload).decode(),
        entries=[entry for entry in entries if (entry.kind, entry.target) not in MODEL_EFFECTS],
        abandoned=abandoned,
        uses_complete=any(entry.target == "model answer" for entry in entries),
        sends_own_requests=any(request.outcome in _OWN_REQUESTS for request in requests),
    )
    if call.state is State.COMPLETED and detail.reply:
        recorded.result = bytes(detail.reply.payload).decode()
    # A step that comes from the recording spends nothing, so what steps spend is left out of both sides.
    if any(entry.kind == "step" for entry in entries):
        requests = [request for request in requests if request.outcome not in _OWN_REQUESTS]
    recorded.usage = sum((request.usage for request in requests), Usage())
    recorded.model_time = sum(request.duration for request in requests)
    for entry in recorded.entries:
        if entry.child:
            recorded.children[entry.child] = await read_chain(reach, entry.child)
        elif entry.kind == "history" and entry.value:
            await _read_history(host, recorded, entry.state.get(history_log.NAME, call.agent), entry.value)
        elif entry.kind == "results" and entry.value:
            for id in json.decode(entry.value):
                with suppress(NotFound):
                    if reply := (await reach.call(id)).reply:
                        recorded.results[id] = bytes(reply.payload).decode()
    recorded.abandoned |= {entry.id for entry in recorded.entries if _was_left_open(entry, recorded)}
    return recorded


def _was_left_open(entry: Entry, recorded: RecordedCall) -> bool:
    """Whether the call ended without this. The journal has a cancelled wait only if something was stored after it."""
    if entry.child:
        return recorded.children[entry.child][-1].call.history[-1].code in (Code.PARENT_ENDED, Code.WITHDRAWN)
    if entry.kind == "sleep":
        return entry.until > recorded.call.history[-1].at
    return entry.kind == "signal" and not entry.has_ended


async def _read_history(host: Host, recorded: RecordedCall, name: str, value: str) -> None:
    call, reading = recorded.call, json.decode(value, type=history_log.Reading)
    log = host.history_log(call.session or "", name)
    if name not in recorded.histories and await log.start_of(call.task_id) == reading.start:  # or it was forgotten
        messages, _ = await log.as_read(call, reading)
        recorded.histories[name] = History(messages).model_dump_json()
