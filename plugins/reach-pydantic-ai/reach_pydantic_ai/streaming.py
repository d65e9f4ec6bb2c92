"""Pydantic AI's events as those of the task's stream, in the forms that `ctx.complete(stream=True)` gives them."""

from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.messages import (
    AgentStreamEvent,
    FunctionToolCallEvent,
    FunctionToolResultEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ToolReturnPart,
)

from reach_core import TextStream
from reach_core.extend import Effect

_text: ContextVar[TextStream | None] = ContextVar("reach_pydantic_ai_text", default=None)


@contextmanager
def streaming_text(answer: Effect[Any]) -> Iterator[None]:
    """The text of a request in this block is that answer's. It is taken back unless the answer then has its value."""
    text = TextStream(answer)
    text.begin()
    token = _text.set(text)
    try:
        yield
    finally:
        _text.reset(token)
        text.end_request()
        text.finish()


def passing_text_on(own_handler: EventStreamHandler[Any] | None) -> EventStreamHandler[Any]:
    """An event handler that feeds `streaming_text`, and hands every event on to the user's own."""

    async def handle(ctx: RunContext[Any], events: AsyncIterable[AgentStreamEvent]) -> None:
        watched = _watch_text(events)
        if own_handler:
            await own_handler(ctx, watched)
        async for _ in watched:
            pass

    return handle


def publish_tool_event(effect: Effect[Any], event: AgentStreamEvent) -> None:
    match event:
        case FunctionToolCallEvent(part=call):
            arguments = call.args_as_json_str()
            effect.publish("tool_call", {"id": call.tool_call_id, "name": call.tool_name, "arguments": arguments})
        case FunctionToolResultEvent(part=ToolReturnPart() as part):
            result = {"result": part.model_response_str(), "is_error": part.outcome != "success", "message_id": None}
            effect.publish("tool_result", {"id": part.tool_call_id, "name": part.tool_name, **result})


async def _watch_text(events: AsyncIterable[AgentStreamEvent]) -> AsyncIterator[AgentStreamEvent]:
    text = _text.get()
    async for event in events:
        match event:
            case (
                PartStartEvent(part=TextPart(content=piece)) | PartDeltaEvent(delta=TextPartDelta(content_delta=piece))
            ):
                if text:
                    text.add(piece)
        yield event
