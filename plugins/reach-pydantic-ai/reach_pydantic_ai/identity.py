"""Which entry of the journal an operation stands for. Each key is the same on every replay."""

from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.durable_exec import DynamicToolsetCallToolParams, ToolsetCallToolParams
from pydantic_ai.messages import AgentStreamEvent, ModelResponse, ToolCallPart

from reach_core.extend import digest
from reach_pydantic_ai.messages import as_json

ToolParams = ToolsetCallToolParams | DynamicToolsetCallToolParams
EDITED_ARGUMENTS = "edited_arguments"
"""In the metadata of an approved call, if a person has changed its arguments."""


def of_tool_call(params: ToolParams) -> str:
    """Its arguments, and how many equal calls come before it in the reply.

    Its id does not count, so a model that is asked again after a rollback finds the work done. The arguments are the
    model's own, since validation may fill in a default that differs each time, such as the time.
    """
    ctx = params.ctx
    calls = _calls_up_to(ctx)
    if not calls:  # another tool has made it
        return _digest(params.tool_args)
    own = calls[-1]
    equal_calls = sum((call.tool_name, call.args) == (own.tool_name, own.args) for call in calls)
    if not ctx.tool_call_approved:
        return _digest([own.args_as_dict(), equal_calls])
    edited = ctx.tool_call_metadata.get(EDITED_ARGUMENTS) if isinstance(ctx.tool_call_metadata, dict) else None
    return _digest([own.args_as_dict(), equal_calls, "approved", edited])


def of_capability_operation(ctx: RunContext[Any], arguments: dict[str, Any]) -> str:
    """Its place and its plain arguments. The others may be messages, which hold the time."""
    plain = {name: value for name, value in arguments.items() if isinstance(value, str | int | float)}
    return _digest([ctx.run_step, plain])


def of_event(ctx: RunContext[Any], event: AgentStreamEvent) -> str:
    return _digest([ctx.run_step, event.event_kind, getattr(event, "tool_call_id", None)])


def _calls_up_to(ctx: RunContext[Any]) -> list[ToolCallPart]:
    """Those of the latest reply, ending with the one that is being carried out. Empty if that is not among them."""
    reply = next((message for message in reversed(ctx.messages) if isinstance(message, ModelResponse)), None)
    calls = reply.tool_calls if reply else []
    for position, call in enumerate(calls):
        if call.tool_call_id == ctx.tool_call_id:
            return calls[: position + 1]
    return []


def _digest(value: object) -> str:
    return digest(as_json(value).decode())
