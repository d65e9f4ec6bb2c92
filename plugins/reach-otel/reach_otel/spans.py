"""The spans that an event ends. They follow from the event alone, so it does not matter which process sees it.

    invoke_workflow    the task
      invoke_agent     a call, with its retries and reviews. A successor is the sibling of the call that handed over.
        chat           a request to a model
        review         the moment of entering review, so that a call that has not ended shows
        invoke_agent   a child

A span is sent once and cannot be changed. So a call that is reopened after it ended gets a second span, beside its
first and linked to it. A child does not know which of them made it, and always hangs from the first.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from reach_core import PERSON, Call, Event, ModelAttempt, ModelEvent, Move, State

Attributes = dict[str, str | int | float | Sequence[str] | None]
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


def spans_of(event: Event, *, content: bool) -> Iterator[Span]:
    call = event.call
    if isinstance(event, ModelEvent):
        yield _chat(call, event.attempt, content)
    elif call.state is State.MANUAL_REVIEW:
        yield _review(call, content)
    elif call.state in _ENDED:
        yield _call(call, content)
        if event.ends_task and not call.reopened:
            yield _task(call, content)


def _task(call: Call, content: bool) -> Span:
    last = call.history[-1]
    return Span(
        task_id=call.task_id,
        key=f"task {call.task_id}",
        parent=None,
        name=f"invoke_workflow {call.called}",
        start=call.submitted_at,
        end=last.at,
        attributes={
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.workflow.name": call.called,
            "reach.task_id": call.task_id,
            "reach.state": call.state.value,
        },
        error=_error(last),
        reason=last.reason if content else None,
    )


def _call(call: Call, content: bool) -> Span:
    run, moves = _current_run(call)
    earlier = _run_key(call, run - 1) if run else call.predecessor
    return Span(
        task_id=call.task_id,
        key=_run_key(call, run),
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
        parent=_run_key(call, _current_run(call)[0]),
        name=f"review {call.agent}",
        start=move.at,
        end=move.at,
        attributes=_identity(call) | _describe(move, content),
        error=None if call.agent == PERSON else move.code,
    )


def _chat(call: Call, attempt: ModelAttempt, content: bool) -> Span:
    usage, answered = attempt.usage, attempt.outcome != "error"
    model = attempt.provider_model or attempt.model
    attributes: Attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": attempt.adapter or "unknown",
        "gen_ai.request.model": model,
        "gen_ai.request.temperature": attempt.sent.get("temperature"),
        "gen_ai.response.finish_reasons": [attempt.finish_reason] if attempt.finish_reason else None,
        "gen_ai.usage.input_tokens": usage.input_tokens if answered else None,
        "gen_ai.usage.output_tokens": usage.output_tokens if answered else None,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "reach.model": attempt.model,
        "reach.outcome": attempt.outcome,
        "reach.cost": usage.cost,
    }
    return Span(
        task_id=call.task_id,
        key=f"chat {call.message_id} {attempt.started_at} {call.usage}",
        parent=_run_key(call, _current_run(call)[0]),
        name=f"chat {model}",
        start=attempt.started_at,
        end=attempt.started_at + attempt.duration,
        attributes=_identity(call) | attributes | (_messages(attempt) if content else {}),
        is_client=True,
        error=attempt.outcome if attempt.outcome in ("error", "unusable") else None,
        reason=attempt.error if content else None,
    )


def _messages(attempt: ModelAttempt) -> Attributes:
    def parts(text: str | None) -> list[dict[str, str]]:
        return [{"type": "text", "content": text}] if text else []

    answer = {"role": "assistant", "parts": parts(attempt.text), "finish_reason": attempt.finish_reason}
    messages = {
        "gen_ai.system_instructions": parts(attempt.system_prompt),
        "gen_ai.input.messages": [{"role": "user", "parts": parts(attempt.user_prompt)}],
        "gen_ai.output.messages": [] if attempt.text is None else [answer],
    }
    return {name: json.dumps(value, ensure_ascii=False) for name, value in messages.items() if value}


def _current_run(call: Call) -> tuple[int, list[Move]]:
    """How often the call was reopened after it had ended, and its moves since."""
    endings = [position for position, move in enumerate(call.history[:-1]) if move.state in _ENDED]
    return len(endings), call.history[endings[-1] + 1 :] if endings else call.history


def _run_key(call: Call, run: int) -> str:
    return f"{call.message_id} {run}" if run else call.message_id


def _identity(call: Call) -> Attributes:
    return {"gen_ai.agent.name": call.agent, "reach.task_id": call.task_id, "reach.message_id": call.message_id}


def _describe(move: Move, content: bool) -> Attributes:
    reason = move.reason if content else ""
    return {"reach.code": move.code or None, "reach.by": move.by, "reach.reason": reason or None}


def _error(last: Move) -> str | None:
    return last.code if last.state is State.FAILED or last.code == "discarded" else None
