"""What a model request waits for before it is sent: room under the task's caps, then its turn at the model."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, nullcontext
from contextvars import ContextVar
from typing import NoReturn, Protocol, TypeVar

from reach_core import AgentOptions, Call, Code, Usage
from reach_core.builtin.models.limits.budget import Budgets
from reach_core.builtin.models.limits.charges import Charges
from reach_core.builtin.models.limits.limiter import Limiter, Permit, Report
from reach_core.extend import Account, keys

_T = TypeVar("_T")
_Wait = Callable[[asyncio.Future[str | None], str], Awaitable[str | None]]

current_permit: ContextVar[Permit | None] = ContextVar("reach_permit", default=None)
"""Set inside `turn`. What is sent there is counted already, so nobody who watches an SDK must count it again."""


class Asker(Protocol):
    """An `Effect`, or an `OutsideRequest`."""

    @property
    def call(self) -> Call: ...
    @property
    def options(self) -> AgentOptions: ...
    @property
    def id(self) -> str: ...
    async def wait(self, future: asyncio.Future[_T], label: str) -> _T: ...
    async def review(self, reason: str, *, code: Code, alarm: str | None = None) -> NoReturn: ...


def cap_that_needs_prices(call: Call, most: Usage) -> Account | None:
    """The account, if any, whose cost cap cannot be kept because the request's cost is not known."""
    return next((account for account in call.capped_accounts if account.max_cost and most.cost is None), None)


def cannot_keep_cap(account: Account, lack: str) -> str:
    cap = f"the max_cost of {account.title}" if account.title else "max_cost_per_task"
    return f"{cap} cannot be kept, since {lack}"


def reservation(effect: Asker, budgets: Budgets, model: str, charges: Charges) -> AbstractAsyncContextManager[None]:
    """Wait for room under the task's caps, and keep it until the request has been charged."""
    return _reserved(effect, budgets, model, charges.most) if effect.call.is_capped else nullcontext()


@asynccontextmanager
async def _reserved(effect: Asker, budgets: Budgets, model: str, most: Usage) -> AsyncIterator[None]:
    if account := cap_that_needs_prices(effect.call, most):
        reason = cannot_keep_cap(account, f"[models.{model}] has no prices")
        await effect.review(reason, code=Code.BUDGET, alarm=keys.budget_alarm(account.id))
    async with room(effect, budgets, most, effect.wait):
        yield


@asynccontextmanager
async def room(effect: Asker, budgets: Budgets, most: Usage, wait: _Wait) -> AsyncIterator[None]:
    """Reserve so much in each account that has a cap, or send the call to review."""
    with ExitStack() as reservations:
        for account in effect.call.capped_accounts:
            decided = reservations.enter_context(budgets.reserve(account, most))
            if reason := await wait(decided, "room under the task's spending cap"):
                break
        else:
            yield
            return
    await effect.review(reason, code=Code.BUDGET, alarm=keys.budget_alarm(account.id))


@asynccontextmanager
async def turn(effect: Asker, limiter: Limiter, model: str) -> AsyncIterator[Permit]:
    """Wait until the model's shared limits let a request through."""
    permit = limiter.enter(effect.id, effect.call.lane, effect.options.model_timeout)
    outer = current_permit.get()
    current_permit.set(permit)
    try:
        if not permit.granted.done():
            await effect.wait(permit.granted, f"model {model}")
        yield permit
    finally:
        current_permit.set(outer)
        limiter.leave(Report(permit, reached=None))  # does nothing if the outcome has been reported
