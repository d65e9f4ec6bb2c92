"""`ctx.complete`: ask until there is a usable answer, and record it so that it is paid for once.

The count of failures, the time of the next try and the feedback on the last reply are the effect's state, so the
retries of one model call go on where they were after an unload or a crash.
"""

import asyncio
import inspect
from collections.abc import Callable
from functools import lru_cache
from time import monotonic
from typing import Any, Protocol

from reach_core import (
    AgentOptions,
    Code,
    Context,
    Failure,
    ModelAccessDenied,
    ModelAdapter,
    ModelAttempt,
    ModelError,
    ModelRejected,
    ModelThrottled,
    ModelUnavailable,
    Usage,
)
from reach_core.builtin.models.limiter import Limiter, Permit, Report
from reach_core.builtin.models.structured import Mistaken, OutputFormat, Unusable
from reach_core.extend import Effect, EffectKind, Host, backoff, check_size, digest, effect, keys

MODEL_ANSWER = EffectKind("model", if_unmatched="redo", on_retry="redo", wait=Code.MODEL)

Check = Callable[[Any], Any] | None
_format_for: Callable[[Any], OutputFormat[Any]] = lru_cache(maxsize=256)(OutputFormat)
_UNFINISHED = {
    "length": "the reply was cut off at max_output_tokens, so it must be shorter",
    "refusal": "the model refused",
    "other": "the reply ended early",
}
_LONGEST_RETRY_AFTER = 3600


class _Models(Protocol):
    host: Host

    def adapter(self, options: AgentOptions) -> ModelAdapter: ...
    def limiter(self, name: str) -> Limiter: ...
    def price(self, name: str, usage: Usage) -> Usage: ...


async def complete(
    models: _Models, ctx: Context, system_prompt: str, user_prompt: str, output: Any, check: Check, key: str | None
) -> Any:
    for prompt in (system_prompt, user_prompt):
        check_size(ctx, prompt, str, "a prompt")
    form = _format_for(output)
    # The type is no part of the input: an answer is kept for as long as it fits the type.
    inputs = {"system prompt": system_prompt, "user prompt": user_prompt, "is text": form.schema is None}
    async with effect(
        ctx,
        MODEL_ANSWER,
        "model answer",
        inputs,
        key=key,
        output=str,
        format_1_digest=lambda: digest([system_prompt, user_prompt, form.schema]),
    ) as answer:
        return await _Completion(models, answer, system_prompt + form.instruction, user_prompt, form, check).result()


class _Completion:
    def __init__(
        self, models: _Models, answer: Effect[str], system: str, user: str, form: OutputFormat[Any], check: Check
    ) -> None:
        self._models = models
        self._host = models.host
        self._effect = answer
        self._options = answer.options
        self._system = system
        self._user = user
        self._form = form
        self._check = check
        self._name = answer.options.model
        self._alarm = keys.MODEL_ALARM + self._name

    async def result(self) -> Any:
        answer, options = self._effect, self._options
        if answer.has_value:
            try:
                return await self._checked(self._form.parse(answer.value)[0])
            except Unusable as problem:  # the type or the check has changed since
                await answer.mismatch(str(problem))
        state = answer.state
        if state.get("edition", 0) < answer.call.edition:  # an operator's action brings a fresh set of retries
            state.update(edition=answer.call.edition, failures=0, next_try=0)
        while True:
            if (failures := state.get("failures", 0)) > options.retries:
                reason = f"model {self._name} gave no usable answer in {failures} tries: {state['problem']}"
                if options.on_exhausted == "fail":
                    raise Failure(reason)
                await answer.review(reason, code=Code.EXHAUSTED)
            await answer.sleep_until(state.get("next_try", 0), f"another try of model {self._name}", code=Code.BACKOFF)
            try:
                adapter = self._models.adapter(options)
                await adapter.open()
                value = await self._try(adapter)
            except ModelAccessDenied as error:
                await answer.review(f"model {self._name}: {error}", code=Code.MODEL_ACCESS, alarm=self._alarm)
            except ModelRejected as error:
                raise Failure(f"model {self._name} rejects the request: {error}") from error
            if answer.has_value:
                return value

    async def _try(self, adapter: ModelAdapter) -> Any:
        """Send one request and record how it went. If that gave an answer, the effect has a value."""
        answer, limiter = self._effect, self._models.limiter(self._name)
        while True:
            report = Report(permit := limiter.enter(answer.id, answer.call.lane, self._options.model_timeout), None)
            try:
                await self._wait_for(permit)
                if overspent := await self._overspent(adapter):
                    limiter.leave(report)
                    await answer.review(overspent, code=Code.BUDGET, alarm=keys.budget_alarm(answer.call.task_id))
                async with answer.working():
                    if limiter.is_stale(permit):  # the call's slot came late
                        continue
                    attempt, error = await self._send(adapter, report)
                    limiter.leave(report)
                    return await self._conclude(attempt, error, report)
            finally:
                limiter.leave(report)

    async def _wait_for(self, permit: Permit) -> None:
        if not permit.granted.done():
            await self._effect.wait(permit.granted, f"model {self._name}")

    async def _overspent(self, adapter: ModelAdapter) -> str | None:
        call = self._effect.call
        if not call.max_tokens and not call.max_cost:
            return None
        if call.max_cost and not adapter.settings.prices:
            return f"max_cost_per_task cannot be kept, since [models.{self._name}] has no prices"
        return await self._effect.overspent()

    async def _send(self, adapter: ModelAdapter, report: Report) -> tuple[ModelAttempt, ModelError | None]:
        options = self._options
        error: ModelError | None = None
        attempt = ModelAttempt(
            model=self._name,
            adapter=adapter.name,
            provider_model=adapter.settings.model,
            started_at=self._host.now(),
            outcome="error",
            usage=Usage.unknown(),
            system_prompt=self._system,
            user_prompt=self._user + self._effect.state.get("feedback", ""),
        )
        started = monotonic()
        try:
            async with asyncio.timeout(options.model_timeout):
                response = await adapter.complete(
                    self._system, attempt.user_prompt, self._form.schema, options.temperature
                )
        except TimeoutError:
            error = ModelUnavailable(f"no answer within model_timeout = {options.model_timeout:g}")
        except asyncio.CancelledError:  # the agent gave up on it, but the provider may still charge
            attempt.duration, attempt.error = monotonic() - started, "cancelled"
            self._effect.count_model_time(attempt.duration)
            self._effect.save_later(attempt)
            raise
        except ModelError as raised:
            error = raised
            if isinstance(error, ModelThrottled) or not isinstance(error, ModelUnavailable):
                attempt.usage = Usage()  # the provider refused it, and so has charged nothing
        else:
            attempt.text = response.text.encode(errors="replace").decode()
            attempt.finish_reason, attempt.sent = response.finish_reason, response.sent
            attempt.provider_model = response.model or attempt.provider_model
            attempt.usage = self._models.price(self._name, response.usage)
        attempt.duration, attempt.error = monotonic() - started, str(error) if error else None
        report.reached = not isinstance(error, ModelUnavailable)
        self._effect.count_model_time(attempt.duration, excused=not report.reached)
        if isinstance(error, ModelUnavailable):
            report.backoff, report.in_outage = options.backoff, asyncio.get_running_loop().create_future()
            report.retry_after = min(error.retry_after or 0, _LONGEST_RETRY_AFTER)
            report.throttled = isinstance(error, ModelThrottled)
        return attempt, error

    async def _conclude(self, attempt: ModelAttempt, error: ModelError | None, report: Report) -> Any:
        value = None
        try:
            if attempt.text is not None:
                value = await self._judge(attempt, attempt.text)
            elif report.in_outage and not await report.in_outage:
                self._count_failure(str(error), report.retry_after)
        finally:  # the request was paid for, even if the user's check has a bug
            cleared = self._alarm if attempt.text is not None else None
            await self._effect.save(request=attempt, charge=self._charge(attempt), clear_alarm=cleared)
        if error and not isinstance(error, ModelUnavailable):
            raise error
        return value

    async def _judge(self, attempt: ModelAttempt, text: str) -> Any:
        answer, state = self._effect, self._effect.state
        try:
            if attempt.finish_reason != "stop":
                raise Unusable(_UNFINISHED.get(attempt.finish_reason or "", _UNFINISHED["other"]))
            value, repaired = self._form.parse(text)
            if state.pop("feedback", ""):
                attempt.outcome = "asked_again"
            else:
                attempt.outcome = "repaired" if repaired else "clean"
            answer.set_value(text)  # kept if the check itself breaks; a replay checks it again
            return await self._checked(value)
        except Unusable as problem:
            answer.clear_value()
            attempt.outcome, attempt.error = "unusable", str(problem)
            state["feedback"] = self._feedback(text, problem)
            self._count_failure(str(problem), 0)
            return None

    def _feedback(self, text: str, problem: Unusable) -> str:
        """What to append to the next request. A weak model copies what it sees, so no reply is shown twice."""
        state, reminders = self._effect.state, self._form.reminders
        quote = f"\n\nYour last reply was:\n{text[:2000]}\n\n"
        is_quoted = isinstance(problem, Mistaken) and not state.get("feedback", "").startswith(quote)
        opening = quote if is_quoted else "\n\n"
        return f"{opening}(Not accepted: {problem}.)\n\n{reminders[state.get('failures', 0) % len(reminders)]}"

    async def _checked(self, value: Any) -> Any:
        try:
            if self._check and inspect.isawaitable(checked := self._check(value)):
                await checked
        except ValueError as error:
            raise Mistaken(str(error)[:2000]) from error
        return value

    def _count_failure(self, problem: str, retry_after: float) -> None:
        state = self._effect.state
        state["failures"], state["problem"] = state.get("failures", 0) + 1, problem
        if state["failures"] <= self._options.retries:
            self._effect.count_attempt()
            state["next_try"] = self._host.now() + max(retry_after, backoff(self._options, state["failures"]))

    def _charge(self, attempt: ModelAttempt) -> Usage:
        """What counts against the task's caps. They must hold even if the provider reports nothing, so estimate."""
        if not attempt.usage.unmeasured or attempt.text is None:
            return attempt.usage
        asked, answered = len((attempt.system_prompt + attempt.user_prompt).encode()), len(attempt.text.encode())
        return self._models.price(self._name, Usage(input_tokens=asked // 3, output_tokens=answered // 3))
