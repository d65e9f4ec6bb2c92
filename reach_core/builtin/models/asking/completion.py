"""Asking a model until there is a usable reply, and recording it so that it is paid for once.

The count of failures, the time of the next try and the feedback on the last reply are the effect's state, so the
retries of one model call go on where they were after an unload or a crash.

A request that fails during a suspected outage leaves a *doubt* in that state, which the probes settle. If one of them
fails, the provider was down, and the failure is excused. If the first is answered, the failure was the request's own.
If it is rejected, so would any request be: the cause is the account or the settings, and a person must see to it.
"""

import asyncio
import inspect
from typing import Any, NamedTuple, Protocol

from reach_core import (
    AgentOptions,
    ChatRequest,
    Code,
    Context,
    ContextTooLong,
    Failure,
    ModelAccessDenied,
    ModelAdapter,
    ModelRejected,
    ModelResponse,
    ModelThrottled,
    ModelUnavailable,
    Usage,
)
from reach_core.builtin.models.asking.question import Question
from reach_core.builtin.models.asking.request import Request
from reach_core.builtin.models.asking.text_stream import TextStream
from reach_core.builtin.models.limits.admission import reservation, turn
from reach_core.builtin.models.limits.budget import Budgets
from reach_core.builtin.models.limits.limiter import LONGEST_OUTAGE, Limiter, Permit, Report, retry_after_of
from reach_core.builtin.models.output.structured import Mistaken, Unusable, format_for
from reach_core.extend import Effect, EffectKind, Host, ModelCall, backoff, digest, effect, exchanges, keys

MODEL_ANSWER = EffectKind("model", if_unmatched="redo", on_retry="redo", wait=Code.MODEL)

_UNFINISHED = {
    "length": "the reply was cut off at max_output_tokens, so it must be shorter",
    "refusal": "the model refused",
}


class _Failure(NamedTuple):
    sent_at: float
    problem: str
    retry_after: float
    is_rejection: bool


class ModelService(Protocol):
    host: Host
    budgets: Budgets

    def adapter(self, options: AgentOptions) -> ModelAdapter: ...
    def limiter(self, name: str) -> Limiter: ...
    def price(self, name: str, usage: Usage) -> Usage: ...


async def complete(models: ModelService, ctx: Context, asked: ModelCall) -> Any:
    """Answer a lone prompt."""
    system, user, form = asked.system_prompt, asked.user_prompt, format_for(asked.output)
    # The type is no part of the input: an answer is kept for as long as it fits the type.
    inputs = {"system prompt": system, "user prompt": user, "is text": form.schema is None}
    async with effect(
        ctx,
        MODEL_ANSWER,
        "model answer",
        inputs,
        key=asked.key,
        output=str,
        format_1_digest=lambda: digest([system, user, form.schema]),
    ) as answer:
        question = Question.lone(system, user, form, asked.check)
        return await Completion(models, answer, question, stream=asked.stream).result()


class Completion:
    """The requests for one reply. `result` gives the answer, or `None` if the reply calls tools."""

    def __init__(self, models: ModelService, answer: Effect[Any], question: Question, *, stream: bool) -> None:
        self._models = models
        self._host = models.host
        self._effect = answer
        self._options = answer.options
        self._question = question
        self._form = question.form
        self._stream = TextStream(answer) if stream else None
        self._name = answer.options.model
        self._alarm = keys.MODEL_ALARM + self._name

    async def result(self) -> Any:
        answer, options = self._effect, self._options
        if answer.has_value:
            reply = self._question.recall(answer.value)
            try:
                return None if reply.tool_calls else await self._checked(self._form.parse(reply.text)[0])
            except Unusable as problem:  # the type or the check has changed since
                await answer.mismatch(str(problem))
        if self._stream:
            self._stream.begin()
        state = answer.state
        if state.get("edition", 0) < answer.call.edition:  # an operator's action brings a fresh set of retries
            state.update(edition=answer.call.edition, failures=0, next_try=0, doubt=None)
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
            except ContextTooLong as error:
                state[exchanges.TOO_LONG] = True
                remedy = self._question.how_to_shorten()
                raise Failure(f"model {self._name} rejects the request: {error}\n{remedy}") from error
            except ModelRejected as error:
                state[exchanges.REJECTED] = True
                raise Failure(f"model {self._name} rejects the request: {error}") from error
            if answer.has_value:
                return value

    async def _try(self, adapter: ModelAdapter) -> Any:
        """Send at most one request and record how it went. If that gave an answer, the effect has a value."""
        answer, limiter = self._effect, self._models.limiter(self._name)
        request = self._request(adapter, self._question.with_feedback(answer.state.get("feedback", "")), self._stream)
        async with (
            reservation(answer, self._models.budgets, self._name, request.charges),
            turn(answer, limiter, self._name) as permit,
        ):
            if not permit.is_probe and self._settle_doubt(limiter):
                await answer.save()
                return None
            await answer.stop_if_overspent()
            async with answer.working():
                if limiter.is_stale(permit):  # the call has waited too long for its slot, and needs a new permit
                    return None
                if permit.is_probe and not permit.probes_with_own:
                    return await self._probe(adapter, request, limiter, permit)
                await request.send(self._host.now)
                return await self._conclude(request, limiter, permit)

    def _request(self, adapter: ModelAdapter, question: Question, stream: TextStream | None) -> Request:
        chat = ChatRequest(
            system_prompt=question.system_prompt + question.form.instruction,
            messages=question.messages,
            tools=question.tools,
            response_format=question.form.schema,
            temperature=self._options.temperature,
            conversions=question.conversions,
        )
        request = Request(self._effect, adapter, self._models.price, chat, question.size, stream)
        if question.is_in_exchange:
            request.attempt.turn = self._effect.id
        return request

    async def _probe(self, adapter: ModelAdapter, own: Request, limiter: Limiter, permit: Permit) -> Any:
        probe = self._request(adapter, Question.lone(*adapter.probe_prompts, format_for(str)), None)
        await probe.send(self._host.now)
        if probe.response:
            probe.attempt.outcome = "probe"
        await probe.save(clear_alarm=self._alarm if probe.response else None)
        if not isinstance(probe.error, ModelRejected):
            await self._report(probe, limiter, permit)
            return None
        await own.send(self._host.now)  # the table's settings may suit only the agent's kind of request
        if isinstance(own.error, ContextTooLong) or not isinstance(own.error, ModelRejected):
            return await self._conclude(own, limiter, permit)
        await own.save(clear_alarm=None)
        # Nothing is reported, so the model stays closed, and the next call probes at once.
        raise ModelAccessDenied(f"it rejects even the plainest request: {probe.error}")

    async def _conclude(self, request: Request, limiter: Limiter, permit: Permit) -> Any:
        error = request.error
        try:
            in_outage = await self._report(request, limiter, permit)
            if request.response:
                return await self._judge(request, request.response)
            is_rejection = isinstance(error, ModelRejected)
            failure = _Failure(request.attempt.started_at, str(error), retry_after_of(error), is_rejection)
            if not in_outage:
                self._blame_request(failure)
            elif not isinstance(error, ModelThrottled):
                # A 429 leaves no doubt: a short probe can pass a limit on tokens that holds a good request back.
                self._effect.state["doubt"] = list(failure)
            return None
        finally:  # the request was paid for, even if the user's check has a bug
            await request.save(clear_alarm=self._alarm if request.response else None)

    async def _report(self, request: Request, limiter: Limiter, permit: Permit) -> bool:
        """Hand the permit back, and say whether the request failed in an outage. Raises what needs a person."""
        error = request.error
        if isinstance(error, ContextTooLong) or not isinstance(error, ModelUnavailable | ModelRejected):
            limiter.leave(Report(permit, reached=True))
            if error:
                raise error
            return False
        in_outage: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        limiter.leave(Report(permit, reached=False, error=error, backoff=self._options.backoff, in_outage=in_outage))
        if await in_outage and permit.is_probe and limiter.is_down_for_good:
            raise ModelAccessDenied(f"it has answered nothing for {LONGEST_OUTAGE / 3600:g} hours: {error}")
        return in_outage.result()

    def _settle_doubt(self, limiter: Limiter) -> bool:
        """The model is open again. Count the last failure if it was not the provider's, and say whether it counted."""
        if not (doubt := self._effect.state.pop("doubt", None)):
            return False
        failure = _Failure(*doubt)
        if limiter.was_down_after(failure.sent_at):
            return False
        self._blame_request(failure)
        return True

    def _blame_request(self, failure: _Failure) -> None:
        if failure.is_rejection:
            raise ModelRejected(failure.problem)
        self._count_failure(failure.problem, failure.retry_after)

    async def _judge(self, request: Request, response: ModelResponse) -> Any:
        answer, state, attempt = self._effect, self._effect.state, request.attempt
        text = attempt.text or ""
        try:
            if response.finish_reason != "stop":
                raise Unusable(_why_unfinished(response))
            calls_tools = self._question.is_in_exchange and bool(response.tool_calls)
            value, repaired = (None, False) if calls_tools else self._form.parse(text)
            if state.pop("feedback", ""):
                attempt.outcome = "asked_again"
            else:
                attempt.outcome = "repaired" if repaired else "clean"
            # The value is kept if the check itself breaks, and a replay checks it again.
            answer.set_value(self._question.record(text, response))
            return None if calls_tools else await self._checked(value)
        except Unusable as problem:
            answer.clear_value()
            attempt.outcome, attempt.error = "unusable", str(problem)
            attempt.error_type = response.finish_reason if response.finish_reason in _UNFINISHED else "unusable"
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
        if not (check := self._question.check):
            return value
        try:
            verdict = check(value)
            if inspect.isawaitable(verdict):
                verdict = await verdict
        except ValueError as error:
            raise Mistaken(str(error)[:2000]) from error
        if verdict is False:
            raise Mistaken("the answer does not pass its check")
        return value

    def _count_failure(self, problem: str, retry_after: float) -> None:
        state = self._effect.state
        state["failures"], state["problem"] = state.get("failures", 0) + 1, problem
        if state["failures"] <= self._options.retries:
            self._effect.count_attempt()
            state["next_try"] = self._host.now() + max(retry_after, backoff(self._options, state["failures"]))


def _why_unfinished(response: ModelResponse) -> str:
    if response.finish_reason in _UNFINISHED:
        return _UNFINISHED[response.finish_reason]
    if response.provider_finish_reason:
        return f"the reply ended early, with the finish reason {response.provider_finish_reason[:100]!r}"
    return "the reply ended early"
