"""Keeps steps that use `ctx.record_usage` within their task's caps, although their use is known only afterwards.

A worker goes by what it has seen. A step reserves the most that one step of its function has recorded, as a model
request reserves the most that it can use. A function that has recorded nothing reserves nothing, and never waits.

Until one step of a function has ended, a task runs that function's steps one at a time. They may be waiting for each
other, so the first holds up the rest for a limited time only.
"""

import asyncio
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from contextvars import Context
from functools import partial
from typing import Any

from reach_core import Code, Usage
from reach_core.builtin.models.limits.admission import room
from reach_core.builtin.models.limits.budget import Budgets
from reach_core.extend import Effect

_NOTHING = Usage(cost=0)


class StepCosts:
    """What one worker knows of its agents' steps."""

    def __init__(self, budgets: Budgets) -> None:
        self._budgets = budgets
        self._most: dict[Hashable, Usage] = {}
        self._trials: dict[tuple[str, Hashable], asyncio.Future[None]] = {}
        """By the widest account of a task, and by function, the end of the step that is running alone."""

    @asynccontextmanager
    async def admit(self, step: Effect[Any], function: Hashable, recorded: list[Usage]) -> AsyncIterator[None]:
        async with self._alone_if_unknown(step, function), self._reservation(step, self._most.get(function, _NOTHING)):
            yield
            if recorded or step.has_value:  # one that failed before it recorded anything shows nothing
                self._learn(function, sum(recorded, _NOTHING))

    def _learn(self, function: Hashable, used: Usage) -> None:
        most = self._most.get(function, _NOTHING)
        self._most[function] = Usage(
            input_tokens=max(most.tokens, used.tokens), cost=max(most.cost or 0, used.cost or 0)
        )

    @asynccontextmanager
    async def _alone_if_unknown(self, step: Effect[Any], function: Hashable) -> AsyncIterator[None]:
        key = step.call.accounts[-1].id, function
        while function not in self._most and key in self._trials:
            label = f"the first {step.ticket.entry.target} to show what it spends"
            await step.wait(asyncio.shield(self._trials[key]), label, code=Code.MODEL)
        if function in self._most:
            yield
            return

        loop = asyncio.get_running_loop()
        trial = self._trials[key] = loop.create_future()

        def stop_holding_up() -> None:
            self._learn(function, _NOTHING)
            trial.set_result(None)

        patience = min(step.options.model_timeout, step.options.timeout / 3)
        timer = loop.call_later(patience, stop_holding_up, context=Context())  # not one of the agent's own timers
        try:
            yield
        finally:
            timer.cancel()
            del self._trials[key]
            if not trial.done():
                trial.set_result(None)

    @asynccontextmanager
    async def _reservation(self, step: Effect[Any], most: Usage) -> AsyncIterator[None]:
        if most == _NOTHING:
            yield
            return
        # At least one token, since other workers do not see a reservation without any.
        most = Usage(input_tokens=max(1, most.tokens), cost=most.cost)
        async with room(step, self._budgets, most, partial(step.wait, code=Code.MODEL)):
            yield
