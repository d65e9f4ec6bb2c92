"""Builds the spans that an event completes. They need no earlier event, so any process can send any of them.

    invoke_workflow    the task
      invoke_agent     a call, with its retries and reviews. A successor is the sibling of the call that handed over.
        chat           a request to a model
        execute_tool   a tool that the model called. If that is an agent, the span is linked to the child's.
        review         the moment of entering review, so that a call that has not ended shows
        invoke_agent   a child

A span is sent once and cannot be changed. So when a call or a task is reopened after it ended, its next end makes
another span, beside the first and linked to it. A child does not know which of them made it, and hangs from the first.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from reach_core import PERSON, Call, Event, ModelAttempt, ModelEvent, Move, State, ToolUse
from reach_otel.models import Attributes, message_attributes, request_attributes

_ENDED = (State.COMPLETED, State.FAILED, State.CANCELLED)


@dataclass(kw_only=True)
class Span:
    """`key`, `parent` and `links` are the texts that span ids are hashes of. An attribute of `None` is left out."""

    task_id: str
    key: str
    parent: str | None
    name: str
    start: float
    end: float
    attributes: Attributes
    is_client: bool = False
    error: str | None = None
    reason: str | None = None
    links: list[str] = field(default_factory=list)
    events: list[tuple[str, float, Attributes]] = field(default_factory=list)


def spans_of(event: Event, models: Mapping[str, Mapping[str, Any]], *, content: bool) -> Iterator[Span]:
    """`models` holds the `[models.X]` tables. Without `content`, no prompt, answer or reason is included."""
    call = event.call
    if isinstance(event, ModelEvent):
        yield _chat(call, event.attempt, models.get(event.attempt.model, {}), content)
    elif call.state is State.MANUAL_REVIEW:
        yield _review(call, content)
    elif call.state in _ENDED:
        yield _call(call, content)
        if event.ends_task:
            yield _task(call, content)


def tool_span(call: Call, tool: ToolUse, *, content: bool) -> Span:
    """Without `content`, its arguments and its result are left out."""
    attributes = _identity(call) | {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool.name,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": tool.id,
    }
    if content:
        attributes["gen_ai.tool.call.arguments"] = tool.arguments
        attributes["gen_ai.tool.call.result"] = None if tool.is_error else tool.result
    start = tool.started_at or call.history[-1].at
    return Span(
        task_id=call.task_id,
        key=f"tool {call.message_id} {call.edition} {tool.id} {start}",  # some providers use one id in every turn
        parent=_current_key(call),
        name=f"execute_tool {tool.name}",
        start=start,
        end=start + (tool.duration or 0),
        attributes=attributes,
        error="tool_error" if tool.is_error else None,
        reason=tool.result if content and tool.is_error else None,
        links=[tool.message_id] if tool.message_id else [],
    )


def _task(call: Call, content: bool) -> Span:
    last, first_key = call.history[-1], f"task {call.task_id}"
    return Span(
        task_id=call.task_id,
        key=f"{first_key} {_current_key(call)}" if call.reopened else first_key,
        parent=None,
        name=f"invoke_workflow {call.called}",
        start=call.submitted_at,
        end=last.at,
        attributes={
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.workflow.name": call.called,
            "gen_ai.conversation.id": call.session,
            "reach.task_id": call.task_id,
            "reach.state": call.state.value,
        },
        error=_error(last),
        reason=last.reason if content else None,
        links=[first_key] if call.reopened else [],
    )


def _call(call: Call, content: bool) -> Span:
    reopenings, moves = _since_last_reopening(call)
    earlier = _call_key(call, reopenings - 1) if reopenings else call.predecessor
    return Span(
        task_id=call.task_id,
        key=_call_key(call, reopenings),
        parent=call.parent_message_id or f"task {call.task_id}",
        name="ask a person" if call.agent == PERSON else f"invoke_agent {call.agent}",
        start=moves[0].at,
        end=moves[-1].at,
        # No token counts here: a backend would add them to those of the `chat` spans.
        attributes=_identity(call)
        | {
            "gen_ai.operation.name": None if call.agent == PERSON else "invoke_agent",
            "gen_ai.agent.version": call.version or None,
            "reach.state": call.state.value,
            "reach.lane": call.lane,
            "reach.attempts": call.attempts,
            "reach.queue_time": float(call.queue_time),
            "reach.own_time": float(call.own_time),
            "reach.model_time": float(call.model_time),
        },
        error=_error(moves[-1]),
        reason=moves[-1].reason if content else None,
        links=[earlier] if earlier else [],
        events=[(move.state.value, move.at, _describe(move, content)) for move in moves],
    )


def _review(call: Call, content: bool) -> Span:
    move = call.history[-1]
    return Span(
        task_id=call.task_id,
        key=f"review {call.message_id} {len(call.history)}",
        parent=_current_key(call),
        name=f"review {call.agent}",
        start=move.at,
        end=move.at,
        attributes=_identity(call) | _describe(move, content),
        error=None if call.agent == PERSON else move.code,
    )


def _chat(call: Call, attempt: ModelAttempt, table: Mapping[str, Any], content: bool) -> Span:
    attributes = _identity(call) | request_attributes(attempt, table)
    if content:
        attributes |= message_attributes(attempt)
    return Span(
        task_id=call.task_id,
        key=f"chat {call.message_id} {attempt.started_at} {call.usage}",
        parent=_current_key(call),
        name=f"chat {attributes['gen_ai.request.model']}",
        start=attempt.started_at,
        end=attempt.started_at + attempt.duration,
        attributes=attributes,
        is_client=True,
        error=attempt.error_type,
        reason=attempt.error if content else None,
    )


def _since_last_reopening(call: Call) -> tuple[int, list[Move]]:
    """How often the call was reopened after it had ended, and its moves since."""
    endings = [position for position, move in enumerate(call.history[:-1]) if move.state in _ENDED]
    start = endings[-1] + 1 if endings else 0
    return len(endings), call.history[start:]


def _call_key(call: Call, reopenings: int) -> str:
    return f"{call.message_id} {reopenings}" if reopenings else call.message_id


def _current_key(call: Call) -> str:
    reopenings, _ = _since_last_reopening(call)
    return _call_key(call, reopenings)


def _identity(call: Call) -> Attributes:
    return {
        "gen_ai.agent.name": call.agent,
        "gen_ai.conversation.id": call.session,
        "reach.task_id": call.task_id,
        "reach.message_id": call.message_id,
    }


def _describe(move: Move, content: bool) -> Attributes:
    reason = move.reason if content else ""
    return {"reach.code": move.code or None, "reach.by": move.by, "reach.reason": reason or None}


def _error(last: Move) -> str | None:
    return last.code if last.state is State.FAILED or last.code == "discarded" else None
