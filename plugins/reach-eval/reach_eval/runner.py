"""Runs cases on a worker whose every call and effect must pass the gate."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from msgspec import Raw, json

from reach_core import (
    Agent,
    CallFailed,
    Code,
    Config,
    Conflict,
    InvalidPayload,
    NeedsReview,
    Reach,
    Task,
)
from reach_core.cli import Intake
from reach_core.extend import Account, Host, Spending, keys
from reach_core.storage import Change
from reach_eval.gate import Gate
from reach_eval.isolation import isolated
from reach_eval.recording import FAILING, Outcome, Recording, calls_in, read_chain, total
from reach_eval.rules import Rules
from reach_eval.runs import CaseRun, Stop

_BY = "the evaluation"


@dataclass(frozen=True, kw_only=True)
class Options:
    model: str | None
    judge: str | None
    allowed: Collection[str]
    max_tokens: int | None
    max_cost: float | None
    concurrency: int
    timeout: float


class Runner:
    def __init__(self, reach: Reach, gate: Gate, rules: Rules, options: Options) -> None:
        self.passed_over: set[str] = set()
        """The agents that have changed, and still came from the recording."""
        self.not_asked_again: set[str] = set()
        """The agents whose models' answers came from the recording."""
        self._reach = reach
        self._gate = gate
        self._rules = rules
        self._options = options
        self._pool = Account("evaluation", options.max_tokens, options.max_cost, title="the evaluation")

    @classmethod
    @asynccontextmanager
    async def open(cls, config: Config, options: Options, absent: Iterable[Agent[Any, Any]]) -> AsyncIterator[Runner]:
        async with isolated(config) as reach:
            host = Host(reach)
            rules = Rules(host.agents, reach.config, options.allowed)
            host.intercept(gate := Gate(reach, rules))
            await reach.serve([*reach.installed.values(), *absent])
            yield cls(reach, gate, rules, options)

    async def run(self, agent: str, input: str, recording: Recording | None = None) -> Outcome | Stop:
        """Run one case. `input` is JSON text."""
        try:
            (await Intake.of(self._reach, agent)).from_json(input.encode())
        except InvalidPayload as error:
            return Stop(str(error))
        case_run = CaseRun(input, recording)
        task = await self._submit(agent, case_run)
        waits = [asyncio.create_task(work) for work in (self._attend(task, case_run), case_run.has_ending.wait())]
        try:
            done, _ = await asyncio.wait(waits, timeout=self._options.timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
        await asyncio.gather(*done)  # to raise any error that the store gave
        if not done:
            case_run.end(Stop(f"it had no outcome within --timeout {self._options.timeout:g}"))
        await task.cancel(by=_BY)
        del self._gate.case_runs[task.id]
        return await self._outcome(task, case_run)

    async def spending(self) -> Spending:
        """Of all the cases so far."""
        [record] = await Host(self._reach).store.read([keys.call(self._pool.id)], Spending.FIELDS)
        return Spending.from_record(record)

    async def _submit(self, agent: str, case_run: CaseRun) -> Task[Any]:
        def tell_the_gate(task_id: str) -> Change:  # before the task is stored, since the worker may start it at once
            self._gate.case_runs[task_id] = case_run
            return Change([], [], [])

        first = case_run.recording.chain[0].call if case_run.recording else None
        lane, labels = (first.lane, first.labels) if first else (None, {})
        payload = Raw(case_run.input)
        id = await Host(self._reach).submit(
            agent, payload, tell_the_gate, pool=self._pool, priority=lane, labels=labels
        )
        assert id
        return self._reach.task(id)

    async def _attend(self, task: Task[Any], case_run: CaseRun) -> None:
        """Wait for the task's end, and do what people did in the recording."""
        while not case_run.ending:
            try:
                await task.result()
                return
            except CallFailed:
                return
            except NeedsReview as wait:
                with suppress(Conflict):  # its parent has stopped waiting for it meanwhile
                    await self._review(wait, case_run)

    async def _review(self, wait: NeedsReview, case_run: CaseRun) -> None:
        if wait.code == Code.APPROVAL:  # this starts nothing: it only brings the call to the gate
            await self._reach.review.approve(wait.message_id, by=_BY)
        elif wait.code == Code.QUESTION:
            await self._answer(wait, case_run)
        elif wait.code in FAILING:
            case_run.end(Outcome(failure=wait.reason))
        elif wait.code == Code.BUDGET:
            case_run.end(Stop(wait.reason.partition(": retry with")[0]))
        else:
            case_run.end(Stop(f"{wait.agent} needs a person: {wait.reason}"))

    async def _answer(self, question: NeedsReview, case_run: CaseRun) -> None:
        review, chain = self._reach.review, case_run.counterpart_of_child(question.message_id).chain
        try:
            if chain and chain[0].result is not None:
                await review.complete(question.message_id, json.decode(chain[0].result), by=_BY)
            elif chain and chain[0].call.history[-1].code == Code.DISCARDED:
                await review.discard(question.message_id, by=chain[0].call.history[-1].by)
            else:
                case_run.end(Stop(f"{question.agent}: the question has no recorded answer"))
        except InvalidPayload as error:
            case_run.end(Stop(f"{question.agent}: the recorded answer no longer fits: {error}"))

    async def _outcome(self, task: Task[Any], case_run: CaseRun) -> Outcome | Stop:
        if isinstance(case_run.ending, Stop):
            return case_run.ending
        chain = await read_chain(self._reach, task.id)
        if not (outcome := case_run.ending or Recording(chain).outcome()):
            return Stop(f"it was cancelled: {chain[-1].call.history[-1].reason}")
        self.passed_over.update(each.call.agent for each in case_run.answered if self._rules.has_changed(each))
        self.not_asked_again.update(each.call.agent for each in case_run.answered if each.uses_complete)
        spent = total([*calls_in(chain), *case_run.answered])  # the recorded side counts those calls too
        outcome.usage, outcome.model_time = spent.usage, spent.model_time
        return outcome
