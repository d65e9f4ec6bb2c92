"""Counts and limits a model request that someone else sends, such as a provider's SDK or another framework.

The sender may be on any thread or event loop. On the worker's loop one task stands in for its request: that task waits
for room under the caps and for a turn at the model, lets the sender go, and holds both until the request is stored.

A sender that blocks an event loop cannot wait for anything that needs that loop. Nor can one that runs inside a
reservation, as a step or a `check` may, wait for that to be given back. Their requests reserve nothing, and are only
checked against what the task has spent.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from contextvars import Context as Variables
from contextvars import ContextVar
from functools import partial
from typing import Any, Self
from urllib.parse import urlsplit

from reach_core import (
    AgentOptions,
    Code,
    Context,
    ModelAttempt,
    ModelError,
    ModelResponse,
    ModelUnavailable,
    Usage,
)
from reach_core.builtin.models.http.scrubbing import scrub
from reach_core.builtin.models.limits.admission import (
    cannot_keep_cap,
    cap_that_needs_prices,
    current_permit,
    reservation,
    turn,
)
from reach_core.builtin.models.limits.budget import is_inside_reservation
from reach_core.builtin.models.limits.charges import Charges, is_free
from reach_core.builtin.models.limits.limiter import Permit, Report
from reach_core.builtin.models.service import Models, address
from reach_core.extend import Account, OutsideRequest, Spending, keys, service

_PAUSE_WHEN_BARRED = 0.05
"""Before a request is refused, so that a sender who catches every exception and tries again does not spin."""

_is_metered: ContextVar[bool] = ContextVar("reach_is_metered", default=False)
_awaited_on: dict[Meter, asyncio.AbstractEventLoop] = {}
"""The open requests that cannot end while their sender's event loop is blocked."""


class Meter:
    """One request. Make it where the request is made, `begin`, send the request, and `end` whatever happens.

    `async with meter:` does the same for a block, in which no other meter counts. If the request is refused, the call
    goes to review, the step around it is not recorded, and `begin` raises `asyncio.CancelledError`.
    """

    def __init__(
        self,
        ctx: Context,
        *,
        url: str,
        model: str,
        system_prompt: str = "",
        user_prompt: str = "",
        size: int = 0,
        prompt_size: int = 0,
        output_limit: int | None = None,
        adapter: str = "",
    ) -> None:
        """`model` is the provider's name for it. `size` is the request's bytes, if it holds more than prompts.

        `prompt_size` is the bytes of all its text, if the two prompts, which are for the trace, leave some out.
        """
        self._ctx = ctx
        self._request = OutsideRequest(ctx)
        self._url = url
        self._size = size
        self._prompt_size = prompt_size
        self._output_limit = output_limit
        self._attempt = ModelAttempt(
            model=model,
            adapter=adapter,
            provider_model=model,
            server=urlsplit(url).hostname or "",
            started_at=0,
            outcome="error",
            usage=Usage.unknown(),
            system_prompt=scrub(system_prompt, key=""),
            user_prompt=scrub(user_prompt, key=""),
        )
        self._is_counted = self.is_counted()
        self._is_inside_reservation = is_inside_reservation.get()
        self._was_metered = _is_metered.get()
        self._table: str | None = None
        self._permit: Permit | None = None
        self._may_go: concurrent.futures.Future[bool] = concurrent.futures.Future()
        self._stand_in: asyncio.Task[None] | None = None
        self._sent_at: float | None = None
        self._finishing: Callable[[], None] | None = None
        self._has_finished = False

    @staticmethod
    def options(ctx: Context) -> AgentOptions:
        """The options of the call that `ctx` belongs to, such as its `model`."""
        return OutsideRequest(ctx).options

    @staticmethod
    def stop_if_barred(ctx: Context) -> None:
        """Raise as `begin` would if the call may send nothing more. This works even after its worker has shut down."""
        if OutsideRequest(ctx).is_barred:
            raise asyncio.CancelledError

    @staticmethod
    def is_counted() -> bool:
        """Whether a request from here is counted already, as an adapter's own are. Ask before reading its body."""
        permit = current_permit.get()
        return _is_metered.get() or (permit is not None and not permit.is_returned)

    @property
    def is_needed(self) -> bool:
        """`False` if the request is counted already, or comes from a thread that has outlived its call."""
        return not self._is_counted and (self._request.is_barred or not self._request.has_stopped)

    async def begin(self) -> None:
        """Wait until the request may be sent. Any event loop will do."""
        _awaited_on[self] = asyncio.get_running_loop()
        try:
            self._start(can_wait=True)
            if not await asyncio.wrap_future(self._may_go):
                await asyncio.sleep(_PAUSE_WHEN_BARRED)
                raise asyncio.CancelledError
        except BaseException:
            self.end()
            raise

    def begin_blocking(self) -> None:
        """As `begin`, for plain code."""
        blocked_loop = asyncio._get_running_loop()
        if blocked_loop is self._request.loop:
            self._begin_on_blocked_worker()
        else:
            self._start(can_wait=blocked_loop not in list(_awaited_on.values()))
        if not self._may_go.result():
            if blocked_loop is None:
                time.sleep(_PAUSE_WHEN_BARRED)
            raise asyncio.CancelledError

    def measure(self, usage: Usage, *, stated_input_tokens: int | None = None) -> None:
        """Note the usage so far. Do this before the sender can see it, and its `ctx.record_usage` counts nothing twice.

        `stated_input_tokens` is the provider's own figure, where that leaves out the cache.
        """
        if not usage.unmeasured and self._sent_at is not None:
            stated = usage.input_tokens if stated_input_tokens is None else stated_input_tokens
            self._request.measure(self._charges.price(usage), stated or 0)

    def end(self, response: ModelResponse | None = None, error: ModelError | None = None) -> None:
        """Store the request, from any thread. With an `error`, `response` is what had arrived before it.

        With neither, the request was cancelled. Only the first outcome counts, but a sender that blocks the worker's
        loop must call this itself as well, or its next request would not find this one charged.
        """
        _awaited_on.pop(self, None)
        self._finishing = self._finishing or partial(self._finish, response, error, time.monotonic())
        self._on_worker(self._finishing)

    async def __aenter__(self) -> Self:
        await self.begin()
        _is_metered.set(True)
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _is_metered.set(self._was_metered)
        if isinstance(error, Exception) and not isinstance(error, ModelError):  # its message might hold a key
            error = ModelUnavailable(type(error).__name__, error_type=type(error).__name__)
        self.end(error=error if isinstance(error, ModelError) else None)

    def _start(self, *, can_wait: bool) -> None:
        if not self._on_worker(partial(self._spawn_stand_in, can_wait)):
            self._decide(False)

    def _on_worker(self, action: Callable[[], None]) -> bool:
        """Have the worker's loop do this, ahead of whatever the sender returns next. `False` if it has closed."""
        loop = self._request.loop
        if asyncio._get_running_loop() is loop:
            action()
            return True
        try:
            loop.call_soon_threadsafe(action, context=Variables())
        except RuntimeError:
            return False
        return True

    def _decide(self, verdict: bool | BaseException) -> None:
        with suppress(concurrent.futures.InvalidStateError):  # it is decided already, or the sender has gone
            if isinstance(verdict, BaseException):
                self._may_go.set_exception(verdict)
            else:
                self._may_go.set_result(verdict)

    # The rest runs on the worker's loop.

    def _spawn_stand_in(self, can_wait: bool) -> None:
        try:
            if not self._prepare():
                self._decide(False)
                return
        except Exception as error:
            self._decide(error)
            return
        self._request.begin_work()
        self._stand_in = self._request.spawn(self._stand_in_for_request(can_wait))
        self._stand_in.add_done_callback(self._stand_in_ended, context=Variables())

    def _prepare(self) -> bool:
        """Find the request's table, and say whether it may ask for admission."""
        request = self._request
        if request.has_stopped:
            return False
        if request.is_barred:
            request.void_step()
            return False
        self._models = service(self._ctx, Models)
        self._table = self._find_table()
        self._charges = self._charges_under(self._table)
        self._attempt.model = self._table or self._attempt.model
        if account := cap_that_needs_prices(request.call, self._charges.most):
            self._refuse_under(account, cannot_keep_cap(account, self._why_unpriced()))
            return False
        return True

    async def _stand_in_for_request(self, can_wait: bool) -> None:
        request, models, table = self._request, self._models, self._table
        async with AsyncExitStack() as held:
            if can_wait and not self._is_inside_reservation:
                await held.enter_async_context(reservation(request, models.budgets, self._attempt.model, self._charges))
            elif not self._is_under_caps():
                return
            if table and can_wait:
                self._permit = await held.enter_async_context(turn(request, models.limiter(table), table))
            elif not self._has_no_limits():
                return
            if request.is_barred:
                return
            await self._note_sending()
            self._decide(True)
            await request.loop.create_future()  # until `_finish` or the end of the run cancels this

    def _stand_in_ended(self, task: asyncio.Task[None]) -> None:
        request = self._request
        if request.is_barred and not self._may_go.done():
            request.void_step()
        request.end_work()
        self._decide(False if task.cancelled() else task.exception() or False)

    def _begin_on_blocked_worker(self) -> None:
        may_go = self._prepare() and self._is_under_caps() and self._has_no_limits()
        if may_go:
            self._request.begin_work()
            self._note_sending()
        self._decide(may_go)

    def _note_sending(self) -> asyncio.Future[Any]:
        self._attempt.started_at, self._sent_at = self._models.host.now(), time.monotonic()
        return self._request.begin_request(self._attempt.model, self._charges.if_cut_off)

    def _finish(self, response: ModelResponse | None, error: ModelError | None, ended_at: float) -> None:
        if self._has_finished:
            return
        self._has_finished = True
        if self._sent_at is not None:
            attempt, charges = self._attempt, self._charges
            attempt.duration = max(0, ended_at - self._sent_at)
            self._note_outcome(response, error)
            self._request.end_request(attempt, charges.of(attempt), if_cut_off=charges.if_cut_off)
            self._report(response, error)
        if self._stand_in:
            self._stand_in.cancel()
        else:
            self._request.end_work()

    def _note_outcome(self, response: ModelResponse | None, error: ModelError | None) -> None:
        attempt = self._attempt
        if response:
            attempt.text, attempt.sent = scrub(response.text, key=""), response.sent
            attempt.provider_model = scrub(response.model, key="") or attempt.provider_model
            attempt.usage = self._charges.price(response.usage)
        if error:
            attempt.error, attempt.error_type = scrub(str(error), key=""), error.error_type or type(error).__name__
            if not response and is_free(error):
                attempt.usage = Usage()
        elif response:
            attempt.outcome, attempt.finish_reason = "captured", response.finish_reason
        else:
            attempt.error = attempt.error_type = "cancelled"

    def _report(self, response: ModelResponse | None, error: ModelError | None) -> None:
        """A rejection says nothing about the provider, since the request and its key are the sender's own."""
        if not (self._table and self._permit):
            return
        limiter, backoff = self._models.limiter(self._table), self._request.options.backoff
        if isinstance(error, ModelUnavailable) and error.error_type != "cancelled":
            limiter.leave(Report(self._permit, reached=False, error=error, backoff=backoff))
        elif response:
            limiter.leave(Report(self._permit, reached=True))

    # The checks for a sender that cannot wait for a reservation or a permit.

    def _is_under_caps(self) -> bool:
        store, unstored = self._models.host.store, self._request.unstored
        for account in self._request.call.capped_accounts:
            fields = {field: store.peek(keys.call(account.id), field) for field in Spending.FIELDS}
            spent = Spending.from_record({field: value for field, value in fields.items() if value is not None})
            if reason := spent.plus(unstored.tokens, unstored.cost or 0).overspent(account):
                self._refuse_under(account, reason)
                return False
        return True

    def _has_no_limits(self) -> bool:
        if not self._table or not self._models.limiter(self._table).has_limits:
            return True
        self._request.refuse(
            f"the limits of [models.{self._table}] cannot be kept, since a blocking client was used in async code: "
            "use the SDK's async client, or make the function a plain def",
            code=Code.PLUGIN,
        )
        return False

    def _refuse_under(self, account: Account, reason: str) -> None:
        self._request.refuse(reason, code=Code.BUDGET, alarm=keys.budget_alarm(account.id))

    # Finding the request's `[models.X]` table.

    def _find_table(self) -> str | None:
        """The agent's own, if that has the host and the model. Of any others, a cap holds only at the highest price."""
        matching = self._models.tables_for(self._url, self._attempt.provider_model)
        if self._request.options.model in matching:
            return self._request.options.model
        return max(matching, key=lambda name: self._charges_under(name).most.cost or 0, default=None)

    def _charges_under(self, table: str | None) -> Charges:
        attempt, output_limit = self._attempt, self._output_limit
        prompt_bytes = self._prompt_size or len(attempt.system_prompt.encode()) + len(attempt.user_prompt.encode())
        if output_limit is None:
            output_limit = (self._models.configured[table][1] if table else self._request.options).max_output_tokens
        return Charges(
            prompt_bytes=prompt_bytes,
            other_bytes=max(0, self._size - prompt_bytes),
            output_limit=output_limit,
            price=partial(self._models.price, table) if table else lambda usage: usage,
        )

    def _why_unpriced(self) -> str:
        if self._table:
            return f"[models.{self._table}] has no prices"
        model, server = self._attempt.provider_model, address(self._url)
        return f"{model!r} at {server} has no prices: add a [models.X] table with that model, its base_url and prices"
