"""What a model request waits for before it is sent: room under the task's caps, then its turn at the model."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from reach_core import Code, Usage
from reach_core.builtin.models.budget import Budgets
from reach_core.builtin.models.limiter import Limiter, Permit, Report
from reach_core.extend import Effect, keys


@asynccontextmanager
async def reservation(
    effect: Effect[Any], budgets: Budgets, model: str, find_most: Callable[[], Usage]
) -> AsyncIterator[None]:
    """Wait for room under the task's caps, and keep it until the request has been charged."""
    call = effect.call
    if not call.is_capped:
        yield
        return
    most = find_most()
    reason: str | None
    if call.max_cost and most.cost is None:
        reason = f"max_cost_per_task cannot be kept, since [models.{model}] has no prices"
    else:
        with budgets.reserve(call, most) as decided:
            if not (reason := await effect.wait(decided, "room under the task's spending cap")):
                yield
                return
    await effect.review(reason, code=Code.BUDGET, alarm=keys.budget_alarm(call.task_id))


@asynccontextmanager
async def turn(effect: Effect[Any], limiter: Limiter, model: str) -> AsyncIterator[Permit]:
    """Wait until the model's shared limits let a request through."""
    permit = limiter.enter(effect.id, effect.call.lane, effect.options.model_timeout)
    try:
        if not permit.granted.done():
            await effect.wait(permit.granted, f"model {model}")
        yield permit
    finally:
        limiter.leave(Report(permit, None))  # does nothing if the outcome has been reported
