"""`ctx.complete`: ask until there is a usable answer, and record it so that it is paid for once.

The count of failures, the time of the next try and the complaint about the last reply live in the journal entry, so
the retries of one model call go on where they were after an unload or a crash.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable
from functools import lru_cache
from time import monotonic
from typing import TYPE_CHECKING, Any

from reach_core.engine.activity import Wait
from reach_core.engine.retries import backoff
from reach_core.errors import Failure, ModelAccessDenied, ModelError, ModelRejected, ModelThrottled, ModelUnavailable
from reach_core.models.adapter import ModelAdapter
from reach_core.models.gate import Report, Ticket
from reach_core.models.structured import Mistaken, OutputFormat, Unusable
from reach_core.protocol import keys
from reach_core.protocol.codec import codec_for, digest
from reach_core.protocol.records import Entry, ModelAttempt
from reach_core.protocol.usage import NO_USAGE, Usage
from reach_core.storage import Delete

if TYPE_CHECKING:
    from reach_core.engine.run import Run

Check = Callable[[Any], Any] | None
_format_for: Callable[[Any], OutputFormat[Any]] = lru_cache(maxsize=256)(OutputFormat)
_UNFINISHED = {
    "length": "the reply was cut off at max_output_tokens, so it must be shorter",
    "refusal": "the model refused",
    "other": "the reply ended early",
}
_LONGEST_RETRY_AFTER = 3600


async def complete(run: Run, system_prompt: str, user_prompt: str, output: Any, check: Check, key: str | None) -> Any:
    for prompt in (system_prompt, user_prompt):
        codec_for(str).encode(prompt, "a prompt", run.runtime.config.limits)
    form = _format_for(output)
    entry = await run.journal.match("model answer", digest([system_prompt, user_prompt, form.schema]), key)
    if entry.edition < run.call.edition:
        entry.edition, entry.failures, entry.until = run.call.edition, 0, 0
    return await _Completion(run, entry, system_prompt + form.instruction, user_prompt, form, check).answer()


class _Completion:
    def __init__(self, run: Run, entry: Entry, system: str, user: str, form: OutputFormat[Any], check: Check) -> None:
        self._run = run
        self._entry = entry
        self._system = system
        self._user = user
        self._form = form
        self._check = check
        self._name = run.options.model
        self._alarm = keys.MODEL_ALARM + self._name

    async def answer(self) -> Any:
        run, entry = self._run, self._entry
        if entry.value is not None:
            try:
                return await self._checked(self._form.parse(entry.value)[0])
            except Unusable:  # the type or the check has changed since
                entry.value = None
        while True:
            if entry.failures > run.options.retries:
                reason = f"model {self._name} gave no usable answer in {entry.failures} tries: {entry.problem}"
                if run.options.on_exhausted == "fail":
                    raise Failure(reason)
                await run.give_up("exhausted", reason)
            await run.sleep_until(entry.until, "backoff", f"another try of model {self._name}")
            try:
                adapter = run.worker.models.adapter(run.options)
                await adapter.open()
                value = await self._try(adapter)
            except ModelAccessDenied as error:
                await run.give_up("model_access", f"model {self._name}: {error}", self._alarm)
            except ModelRejected as error:
                raise Failure(f"model {self._name} rejects the request: {error}") from error
            if entry.value is not None:
                return value

    async def _try(self, adapter: ModelAdapter) -> Any:
        """Send one request and record how it went. If that gave an answer, the entry has a value."""
        run, gate = self._run, self._run.worker.models.gate(self._name)
        while True:
            report = Report(ticket := gate.enter(self._entry.id, run.call.lane, run.options.model_timeout), None)
            try:
                await self._admission(ticket)
                if gate.is_stale(ticket):  # its slot came late
                    continue
                if not (overspent := await self._overspent(adapter)):
                    async with run.activity.working():
                        attempt, error = await self._send(adapter, report)
            finally:
                gate.leave(report)
            if overspent:
                await run.give_up("budget", overspent, keys.budget_alarm(run.call.task_id))
            async with run.activity.working():
                return await self._conclude(attempt, error, report)

    async def _admission(self, ticket: Ticket) -> None:
        run = self._run
        if ticket.admitted.done():
            return
        run.service.at_gate[run.call.lane] += 1
        try:
            await run.activity.wait(ticket.admitted, Wait("model", f"model {self._name}"))
        finally:
            run.service.at_gate[run.call.lane] -= 1

    async def _overspent(self, adapter: ModelAdapter) -> str | None:
        call = self._run.call
        if not call.max_tokens and not call.max_cost:
            return None
        if call.max_cost and not adapter.settings.prices:
            return f"max_cost_per_task cannot be kept, since [models.{self._name}] has no prices"
        fields = [keys.TOKENS, keys.COST, keys.MAX_TOKENS, keys.MAX_COST]
        session = self._run.runtime.session
        await session.flush()  # what this worker has just spent may still be on its way
        [record] = await session.read([keys.call(call.task_id)], fields)
        tokens, cost = int(record.get(keys.TOKENS, 0)), int(record.get(keys.COST, 0)) / 1e9
        if call.max_tokens and tokens >= (cap := float(record.get(keys.MAX_TOKENS, call.max_tokens))):
            return f"the task has used {tokens:,} tokens of max_tokens_per_task = {cap:,.0f}: retry with --max-tokens"
        if call.max_cost and cost >= (cap := float(record.get(keys.MAX_COST, call.max_cost))):
            return f"the task has cost {cost:g} of max_cost_per_task = {cap:g}: retry with --max-cost"
        return None

    async def _send(self, adapter: ModelAdapter, report: Report) -> tuple[ModelAttempt, ModelError | None]:
        run, options = self._run, self._run.options
        error: ModelError | None = None
        attempt = ModelAttempt(
            model=self._name,
            adapter=adapter.name,
            provider_model=adapter.settings.model,
            started_at=run.runtime.session.now(),
            outcome="error",
            usage=Usage.unknown(),
            system_prompt=self._system,
            user_prompt=self._user + self._entry.feedback,
        )
        started = monotonic()
        try:
            with run.model_clock:
                async with asyncio.timeout(options.model_timeout):
                    response = await adapter.complete(
                        self._system, attempt.user_prompt, self._form.schema, options.temperature
                    )
        except TimeoutError:
            error = ModelUnavailable(f"no answer within model_timeout = {options.model_timeout:g}")
        except asyncio.CancelledError:  # the agent gave up on it, but the provider may still charge
            attempt.duration, attempt.error = monotonic() - started, "cancelled"
            run.recorded.append(attempt)
            raise
        except ModelError as raised:
            error = raised
            if isinstance(error, ModelThrottled) or not isinstance(error, ModelUnavailable):
                attempt.usage = NO_USAGE  # turned away at the door
        else:
            attempt.text = response.text.encode(errors="replace").decode()
            attempt.finish_reason, attempt.sent = response.finish_reason, response.sent
            attempt.provider_model = response.model or attempt.provider_model
            attempt.usage = run.worker.models.price(self._name, response.usage)
        attempt.duration, attempt.error = monotonic() - started, str(error) if error else None
        report.reached = not isinstance(error, ModelUnavailable)
        if isinstance(error, ModelUnavailable):
            report.backoff, report.in_outage = options.backoff, asyncio.get_running_loop().create_future()
            report.retry_after = min(error.retry_after or 0, _LONGEST_RETRY_AFTER)
            report.throttled = isinstance(error, ModelThrottled)
            run.excused += attempt.duration
        return attempt, error

    async def _conclude(self, attempt: ModelAttempt, error: ModelError | None, report: Report) -> Any:
        run, entry, value = self._run, self._entry, None
        try:
            if attempt.text is not None:
                value = await self._judge(attempt, attempt.text)
            elif report.in_outage and not await report.in_outage:
                self._count_failure(str(error), report.retry_after)
        finally:  # the request was paid for, even if the user's check has a bug
            commit = run.commit()
            commit.spend(run.call, attempt, self._charge(attempt))
            if attempt.text is not None:
                commit.operations.append(Delete(keys.ALARMS, [self._alarm]))
            await run.record(commit, entry)
        if error and not isinstance(error, ModelUnavailable):
            raise error
        return value

    async def _judge(self, attempt: ModelAttempt, text: str) -> Any:
        entry = self._entry
        try:
            if attempt.finish_reason != "stop":
                raise Unusable(_UNFINISHED.get(attempt.finish_reason or "", _UNFINISHED["other"]))
            value, repaired = self._form.parse(text)
            attempt.outcome = "asked_again" if entry.feedback else "repaired" if repaired else "clean"
            entry.value, entry.feedback = text, ""  # kept if the check itself breaks; a replay checks it again
            return await self._checked(value)
        except Unusable as problem:
            entry.value = None
            attempt.outcome, attempt.error = "unusable", str(problem)
            entry.feedback = self._feedback(text, problem)
            self._count_failure(str(problem), 0)
            return None

    def _feedback(self, text: str, problem: Unusable) -> str:
        """What to append to the next request. A weak model copies what it is shown, so it is then shown less."""
        entry, reminders = self._entry, self._form.reminders
        quote = f"\n\nYour last reply was:\n{text[:2000]}\n\n"
        shown = isinstance(problem, Mistaken) and not entry.feedback.startswith(quote)
        complaint = f"{quote}(Not accepted: {problem}.)" if shown else f"\n\n(Not accepted: {problem}.)"
        return f"{complaint}\n\n{reminders[entry.failures % len(reminders)]}"

    async def _checked(self, value: Any) -> Any:
        try:
            if self._check and inspect.isawaitable(checked := self._check(value)):
                await checked
        except ValueError as error:
            raise Mistaken(str(error)[:2000]) from error
        return value

    def _count_failure(self, problem: str, retry_after: float) -> None:
        run, entry = self._run, self._entry
        entry.failures, entry.problem = entry.failures + 1, problem
        if entry.failures <= run.options.retries:
            run.call.attempts += 1
            entry.until = run.runtime.session.now() + max(retry_after, backoff(run.options, entry.failures))

    def _charge(self, attempt: ModelAttempt) -> Usage:
        """What counts against the task's caps. They must hold even if the provider reports nothing, so estimate."""
        if not attempt.usage.unmeasured or attempt.text is None:
            return attempt.usage
        asked, answered = len((attempt.system_prompt + attempt.user_prompt).encode()), len(attempt.text.encode())
        return self._run.worker.models.price(self._name, Usage(input_tokens=asked // 3, output_tokens=answered // 3))
