"""Agent-Reach as one of Pydantic AI's durable execution engines."""

import asyncio
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from pydantic_ai import AgentRunResult, RunContext
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.capabilities import WrapRunHandler
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    conversation_id_from_run_id,
)
from pydantic_ai.models import Model
from pydantic_ai.tools import AgentDepsT, DeferredToolRequests, DeferredToolResults, ToolApproved, ToolDenied
from pydantic_ai.toolsets import AbstractToolset, DynamicToolset, ExternalToolset
from pydantic_core import from_json

from reach_core import Context, InvalidPayload, UsageError, current_context
from reach_core.extend import Effect, OutsideRequest
from reach_pydantic_ai.approval import ToolRequest, approved_arguments
from reach_pydantic_ai.backend import Backend, recording_context
from reach_pydantic_ai.identity import EDITED_ARGUMENTS
from reach_pydantic_ai.messages import as_json
from reach_pydantic_ai.metering import MeteredModel
from reach_pydantic_ai.streaming import passing_text_on

_run_numbers: WeakKeyDictionary[Context, Iterator[int]] = WeakKeyDictionary()


class ReachDurability(BaseDurabilityCapability[AgentDepsT]):
    """Inside a call, records each model request and tool call of a run. Outside any, it changes nothing.

    With `stream`, text and tool events go to the task's stream. The other arguments are those of every engine.
    """

    engine_spec = DurabilityEngineSpec(
        engine_name="Agent-Reach",
        durable_unit_noun="step",
        durable_container_noun="call",
        codec=JSON_CODEC,
        serialization_failure=lambda error: InvalidPayload(f"a result cannot be recorded as JSON: {error}"),
    )
    _records_wrapper_toolset_leaves = True

    def __init__(
        self,
        *,
        stream: bool = False,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[AgentDepsT] | None = None,
        name: str | None = None,
    ) -> None:
        handler = passing_text_on(event_stream_handler) if stream else event_stream_handler
        super().__init__(models=models, event_stream_handler=handler, name=name)
        self._stream = stream
        self._last_answers: dict[str | None, Effect[Any]] = {}

    @property
    def in_durable_context(self) -> bool:
        return current_context() is not None

    def get_durable_operation_backend(self) -> Backend:
        return Backend(self.name, stream=self._stream, last_answers=self._last_answers)

    def get_wrapper_model(self, model: Model) -> Model | None:
        ctx = current_context()
        return MeteredModel(model, ctx) if ctx else None

    async def wrap_run(self, ctx: RunContext[AgentDepsT], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        if (call := recording_context()) and asyncio.get_running_loop() is not OutsideRequest(call).loop:
            raise UsageError(
                "ReachDurability cannot record a run on an event loop of its own, as run_sync and asyncio.run make: "
                "use `await agent.run(...)` in an `async def`, or `ctx.block_on(agent.run(...))` in a plain `def`"
            )
        try:
            return await super().wrap_run(ctx, handler=handler)
        finally:
            self._last_answers.pop(ctx.run_id, None)

    # What a replay must get the same.

    def get_default_run_id(self) -> str | None:
        if not (ctx := recording_context()):
            return None
        return f"{ctx.idempotency_key}-{next(_run_numbers.setdefault(ctx, count(1)))}"

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return conversation_id_from_run_id(run_id) if recording_context() else None

    async def durable_sleep(self, seconds: float) -> None:
        ctx = recording_context()
        await (ctx.sleep(seconds) if ctx else asyncio.sleep(seconds))

    # Toolsets. The base class registers them by id when it is bound, for engines that run tools in other processes.
    # Here they are wrapped as a run begins, so one needs no id, and may be given to `run`.

    def _wrap_and_register_leaf(self, ts: AbstractToolset[AgentDepsT]) -> AbstractToolset[AgentDepsT]:
        return ts

    def get_wrapper_toolset(self, toolset: AbstractToolset[AgentDepsT]) -> AbstractToolset[AgentDepsT] | None:
        if not recording_context():
            return None
        numbers = count(1)

        def recorded(leaf: AbstractToolset[AgentDepsT]) -> AbstractToolset[AgentDepsT]:
            if isinstance(leaf, ExternalToolset):  # it runs nothing
                return leaf
            # The base class does not know a class of the user's own, but it can record a function that returns one.
            as_dynamic = DynamicToolset[AgentDepsT](
                lambda _: leaf, per_run_step=False, id=leaf.id or f"{next(numbers)}"
            )
            return self._wrap_leaf_toolset(leaf) or self._build_dynamic_toolset(as_dynamic)

        return toolset.visit_and_replace(recorded)

    # Approvals.

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[AgentDepsT], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        """Put the calls that no handler of the agent's own has answered to a person, all at once."""
        if not (call := recording_context()) or not requests.approvals:
            return None
        asked = {
            part.tool_call_id: ToolRequest(
                agent=self.name,
                tool=part.tool_name,
                arguments=part.args_as_dict(),
                metadata=from_json(as_json(requests.metadata.get(part.tool_call_id, {}))),
            )
            for part in requests.approvals
        }
        answers = await call.gather(*(approved_arguments(call, request, id) for id, request in asked.items()))

        approvals: dict[str, ToolApproved | ToolDenied] = {}
        metadata: dict[str, dict[str, Any]] = {}
        for (id, request), arguments in zip(asked.items(), answers, strict=True):
            if arguments is None:
                approvals[id] = ToolDenied("A person has denied this call.")
            elif arguments == request.arguments:
                approvals[id] = ToolApproved()
            else:
                approvals[id], metadata[id] = ToolApproved(override_args=arguments), {EDITED_ARGUMENTS: arguments}
        return requests.build_results(approvals=approvals, metadata=metadata)
