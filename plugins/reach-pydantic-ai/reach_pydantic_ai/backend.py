"""Records Pydantic AI's durable operations in the journal of the running call.

| Operation                                          | Is recorded as                                      |
|----------------------------------------------------|-----------------------------------------------------|
| A model request                                    | An answer, which is redone as `ctx.complete`'s are  |
| A tool call or its validation, a capability's own  | A step                                              |
| Any other, such as listing tools or telling events | An entry that a replay may do without               |

An entry holds only its own result, never the conversation so far.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.durable_exec import (
    CapabilityOperationId,
    CapabilityOperationParams,
    DurableOperation,
    DurableOperationBackend,
    EventStreamHandlerParams,
    JournalOperationNamer,
    ModelRequestId,
    ModelRequestParams,
    ToolsetCallToolId,
    ToolsetValidateToolArgumentsId,
    durable_unit_scope,
)
from pydantic_ai.messages import ModelResponse

from reach_core import Code, Context, current_context
from reach_core.extend import Effect, EffectKind, digest, effect
from reach_pydantic_ai import identity
from reach_pydantic_ai.messages import conversation, rejects_last_text, system_prompt
from reach_pydantic_ai.streaming import publish_tool_event, streaming_text

ANSWER = EffectKind("pydantic-ai answer", if_unmatched="redo", on_retry="redo", wait=Code.MODEL)
OTHER = EffectKind("pydantic-ai operation", if_unmatched="redo")

_recorded_whole: ContextVar[Context | None] = ContextVar("reach_pydantic_ai_recorded_whole", default=None)
"""Set while an operation is carried out. An agent that a tool runs is recorded only as part of that tool's result."""


def recording_context() -> Context | None:
    """The call that this code runs in, unless it is inside one of that call's operations."""
    ctx = current_context()
    return None if ctx is _recorded_whole.get() else ctx


class Backend(DurableOperationBackend[dict[str, Any]]):
    def __init__(self, agent_name: str, *, stream: bool, last_answers: dict[str | None, Effect[Any]]) -> None:
        self.agent_name = agent_name
        self.stream = stream
        self.last_answers = last_answers
        """By the id of their run."""

    def bind(self, operation: DurableOperation[Any, Any, Any]) -> "_Operation":
        return _Operation(self, operation)

    def config_for_tool(self, operation: object, *, tool: object | None, tool_name: str) -> dict[str, Any]:
        return {}

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()


class _Operation:
    def __init__(self, backend: Backend, operation: DurableOperation[Any, Any, Any]) -> None:
        self.operation = operation
        self._backend = backend
        self._agent_name = backend.agent_name

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        if not (ctx := recording_context()):
            return await self.operation.handler(params)
        match self.operation.operation_id:
            case ModelRequestId():
                return await self._answer(ctx, params)
            case ToolsetCallToolId():
                return await self._step(ctx, params.name, identity.of_tool_call(params), params, params.ctx)
            case ToolsetValidateToolArgumentsId():
                name = f"{params.name}.args_validator"
                return await self._step(ctx, name, identity.of_tool_call(params), params, params.ctx)
            case CapabilityOperationId(capability_id=capability, operation=name):
                arguments = params.arguments if isinstance(params, CapabilityOperationParams) else {}
                key = identity.of_capability_operation(params.run_context, arguments)
                return await self._step(ctx, f"{capability}.{name}", key, params, params.run_context)
            case _:
                return await self._other(ctx, params)

    async def _answer(self, ctx: Context, params: ModelRequestParams) -> Any:
        backend, run = self._backend, params.run_context
        # The key stands in for the inputs, so a run under way keeps its answers when its instructions change.
        key = digest(conversation(params.messages).decode())
        inputs = {"system prompt": system_prompt(params.messages)}
        async with effect(ctx, ANSWER, f"model answer for {self._agent_name}", inputs, key=key, output=Any) as answer:
            if not answer.has_value:
                last = backend.last_answers.get(run.run_id)
                if last and answer.is_new and rejects_last_text(run.messages):
                    last.publish("reset", None)
                async with answer.working():
                    with streaming_text(answer) if backend.stream else nullcontext():
                        answer.set_value(await self._carry_out(ctx, params))
                    await answer.save()
        if backend.stream:
            backend.last_answers[run.run_id] = answer
        result = self.operation.result_codec.load(answer.value)
        if _calls_function_tools(result, params):
            answer.go_on()  # so that an operator's retry keeps the reply, even if its tools fail
        return result

    async def _step(self, ctx: Context, name: str, key: str, params: object, run: RunContext[Any]) -> Any:
        """What a step captures counts as its input once an operator has edited the payload. Here that is `deps`."""
        work = _Work(lambda: self._carry_out(ctx, params))

        async def step(deps: object = run.deps) -> Any:
            return await work.carry_out()

        step.__qualname__ = f"{self._agent_name}.{name}"
        return self.operation.result_codec.load(await ctx.step(step, key=key, output=Any))

    async def _other(self, ctx: Context, params: object) -> Any:
        target = JournalOperationNamer(self._agent_name).operation_name(self.operation.operation_id)
        event = params if isinstance(params, EventStreamHandlerParams) else None
        key = identity.of_event(event.run_context, event.event) if event else None
        async with effect(ctx, OTHER, target, key=key, output=Any) as entry:
            if not entry.has_value:
                async with entry.working():
                    entry.set_value(await self._carry_out(ctx, params))
                    if event and self._backend.stream:
                        publish_tool_event(entry, event.event)
                    await entry.save()
        return self.operation.result_codec.load(entry.value)

    async def _carry_out(self, ctx: Context, params: object) -> Any:
        token = _recorded_whole.set(ctx)
        try:
            with durable_unit_scope():
                return self.operation.result_codec.dump(await self.operation.handler(params))
        finally:
            _recorded_whole.reset(token)


class _Work:
    """Has no JSON form, so the step that captures it does not take the whole conversation for its input."""

    def __init__(self, carry_out: Callable[[], Awaitable[Any]]) -> None:
        self.carry_out = carry_out


def _calls_function_tools(result: Any, params: ModelRequestParams) -> bool:
    """Unlike an output tool, these have effects outside the run. A stream's result may only hold its response."""
    response: ModelResponse = result if isinstance(result, ModelResponse) else result.response
    names = {tool.name for tool in params.model_request_parameters.function_tools}
    return any(call.tool_name in names for call in response.tool_calls)
