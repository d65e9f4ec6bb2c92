"""One call, opened beside a timeline or the inbox."""

from collections import Counter
from dataclasses import dataclass
from hashlib import sha256
from itertools import takewhile

from fastapi import Request, Response

from reach_console.access import Visitor, visitor_of
from reach_console.editor import Editor
from reach_console.pages.actions import Unsent, Verb, schema_for
from reach_console.questions import refused_answer
from reach_console.rendering import render
from reach_console.site import site_of
from reach_console.timeline import ENDED, Timeline
from reach_core import Call, CallDetail, Code, Exchange, State, Turn, Usage


@dataclass
class Panel:
    detail: CallDetail
    turns: list[tuple[Exchange, Turn | None]]
    """Its conversations. One that the model has not answered yet has a single item, without a turn."""
    stamp: str
    editors: dict[Verb, Editor | None]
    """What the visitor may do to the call."""
    is_served: bool
    is_asked_again: bool
    times: dict[str, float]
    awaited: Counter[str]
    """Its unfinished children, by agent."""
    spent: Usage
    """By the whole task."""
    unsent: Unsent | None


def stamp_of(call: Call, timeline: Timeline) -> str:
    """Changes whenever the call's panel would, so that a live page need not read its payloads again."""
    is_at_rest = call.state in ENDED or call.state is State.MANUAL_REVIEW
    clock = None if is_at_rest else timeline.end_of(call)
    facts = call, clock, [caller.state for caller in timeline.callers(call)]
    return f"{call.message_id}.{sha256(repr(facts).encode()).hexdigest()[:16]}"


def is_shown(request: Request, message_id: str, timeline: Timeline) -> bool:
    call = timeline.by_id.get(message_id)
    return call is not None and request.headers.get("reach-shown") == stamp_of(call, timeline)


def wants_panel_only(request: Request) -> bool:
    return request.headers.get("reach-part") == "panel"


async def render_panel(request: Request, detail: CallDetail, base: str) -> Response:
    timeline = await Timeline.read(site_of(request).reach, detail.call.task_id)
    return render(request, "panel.html", panel=await open_panel(request, detail, timeline), base=base, now=timeline.now)


async def open_panel(request: Request, detail: CallDetail, timeline: Timeline, unsent: Unsent | None = None) -> Panel:
    site, call = site_of(request), detail.call
    is_open_question = call.answer_schema is not None and call.state is State.MANUAL_REVIEW
    siblings = timeline.children[call.parent_message_id]
    last_answer = await refused_answer(site.reach, detail, siblings) if is_open_question else b""
    editors: dict[Verb, Editor | None] = {}
    for verb in _verbs(call, timeline, visitor_of(request)):
        if verb == "discard":
            editors[verb] = None
        elif unsent and unsent.form.action == verb:
            editors[verb] = unsent.editor
        else:
            start = last_answer if verb == "complete" else bytes(detail.request.payload)
            editors[verb] = Editor.of(await schema_for(site, call, verb), start)
    children = timeline.children.get(call.message_id, [])
    exchanges = await site.reach.exchanges(call.message_id)
    return Panel(
        detail,
        [(exchange, turn) for exchange in exchanges for turn in _answered(exchange) or [None]],
        stamp_of(call, timeline),
        editors,
        is_served=call.answer_schema is not None or (call.agent, call.lane) in await site.reach.overview.served(),
        is_asked_again=bool(last_answer),
        times=timeline.times(call),
        awaited=Counter(child.agent for child in children if child.state not in ENDED),
        spent=sum((each.usage for each in timeline.calls), Usage()),
        unsent=unsent,
    )


def _answered(exchange: Exchange) -> list[Turn | None]:
    return [turn for turn in exchange.turns if turn.text is not None]


def _verbs(call: Call, timeline: Timeline, visitor: Visitor) -> list[Verb]:
    if not visitor.may_act_on(call.message_id):
        return []
    is_question = call.answer_schema is not None
    if call.history[-1].code == Code.APPROVAL:
        return ["approve", "discard"]
    if call.state is State.MANUAL_REVIEW:
        return ["complete", "discard"] if is_question else ["retry", "complete", "discard"]
    # An ended call can be reopened only together with the callers that have ended since.
    ended = {caller.state for caller in takewhile(lambda caller: caller.state in ENDED, timeline.callers(call))}
    if call.state not in (State.FAILED, State.COMPLETED) or is_question or State.CANCELLED in ended:
        return []
    if call.state is State.FAILED and State.COMPLETED not in ended:
        return ["retry", "complete"]
    return [] if visitor.only_call else ["rollback"]
