"""`durable`: a Pydantic AI agent as an Agent-Reach one, from a prompt to its output."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

from pydantic_ai import DeferredToolRequests, NativeOutput, PromptedOutput, TextOutput, ToolOutput
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.exceptions import (
    ModelAPIError,
    ModelContextWindowExceededError,
    UnexpectedModelBehavior,
    UsageLimitExceeded,
)
from pydantic_ai.models import Model

from reach_core import Agent, Context, Failure, Resource, UsageError
from reach_core.extend import annotation_of
from reach_pydantic_ai.approval import DurableAgent
from reach_pydantic_ai.durability import ReachDurability

_Output = TypeVar("_Output")


def durable(
    agent: AbstractAgent[Any, _Output],
    /,
    *,
    name: str | None = None,
    deps: Any = None,
    stream: bool = False,
    models: Mapping[str, Model] | None = None,
    **options: Any,
) -> Agent[str, _Output]:
    """An agent that runs `agent` on its payload, and repeats no model request or tool call that it has recorded.

    `deps` is a value, a `@resource`, or a function of the `Context`. `stream` and `models` are `ReachDurability`'s, and
    `options` are those of `@agent`. `agent` itself is left as it is.
    """
    if not (name := name or agent.name):
        raise UsageError("this Pydantic AI agent has no name: pass one, as in durable(agent, name='support')")
    capabilities = [ReachDurability[Any](name=name, stream=stream, models=models)]
    if ReachDurability.from_agent(agent):
        if stream or models:
            raise UsageError(f"{name} has a ReachDurability of its own: give stream= and models= to that")
        capabilities = []

    async def run(ctx: Context, prompt: str) -> _Output:
        try:
            result = await agent.run(prompt, deps=await _deps_for(ctx, deps), capabilities=capabilities)
        except (UnexpectedModelBehavior, UsageLimitExceeded, ModelContextWindowExceededError) as error:
            if isinstance(error, ModelAPIError) and not isinstance(error, ModelContextWindowExceededError):
                raise  # the request is not recorded as answered, so another attempt sends it again
            raise Failure(f"{type(error).__name__}: {error.message}") from error
        if isinstance(result.output, DeferredToolRequests):
            tools = ", ".join(call.tool_name for call in result.output.calls)
            raise Failure(f"nothing carries out the deferred tool {tools}: give the agent a HandleDeferredToolCalls")
        return result.output

    output = Union[tuple(_output_types(agent.output_type))]  # type: ignore[valid-type]  # noqa: UP007
    defaults: dict[str, Any] = {"description": agent.description, "output": output}
    return DurableAgent(run, name=name, **defaults | options)


async def _deps_for(ctx: Context, deps: Any) -> Any:
    if isinstance(deps, Resource):
        return await ctx.use(deps)
    if not (inspect.isroutine(deps) or isinstance(deps, partial)):
        return deps
    made = deps(ctx)
    return await made if inspect.isawaitable(made) else made


def _output_types(spec: Any) -> Iterator[Any]:
    """The types of the values that an `output_type` allows, other than a request for approval."""
    if isinstance(spec, ToolOutput):
        yield from _output_types(spec.output)
    elif isinstance(spec, NativeOutput | PromptedOutput):
        yield from _output_types(spec.outputs)
    elif isinstance(spec, TextOutput):
        yield from _output_types(spec.output_function)
    elif isinstance(spec, Sequence):
        for each in spec:
            yield from _output_types(each)
    elif get_origin(spec) in (Union, UnionType):
        yield from _output_types(get_args(spec))
    elif inspect.isroutine(spec) or isinstance(spec, partial):
        is_annotated = inspect.signature(spec).return_annotation is not inspect.Signature.empty
        yield annotation_of(spec, "return") if is_annotated else Any
    elif spec is not DeferredToolRequests:
        yield spec
