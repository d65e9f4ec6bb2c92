"""Where cases run: a worker behind the gate, on a store of its own that is deleted afterwards.

It has no connection to the live store, so it cannot write there.
"""

from __future__ import annotations

import asyncio
import tempfile
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from msgspec import Raw, json

import reach_core
from reach_core import (
    Agent,
    CallFailed,
    Code,
    Config,
    Conflict,
    InvalidPayload,
    NeedsReview,
    Notice,
    Profile,
    Reach,
    Task,
    hookimpl,
    pipeline,
)
from reach_core.cli import Intake
from reach_core.extend import Account, Host, Spending, keys
from reach_core.storage import Change
from reach_eval.gate import Gate
from reach_eval.recording import FAILING, Outcome, Recording, calls_in, read_chain, total
from reach_eval.rehearsal import Rehearsal, Stop
from reach_eval.rules import Absent, Rules

_BY = "the evaluation"


@dataclass(frozen=True)
class Setting:
    published: list[Profile]
    """What workers have published in the live store."""
    recorded: Collection[str]
    """The agents that appear in the recordings."""
    allowed: Collection[str]
    max_tokens: int | None
    max_cost: float | None
    timeout: float


class Stage:
    def __init__(self, reach: Reach, gate: Gate, rules: Rules, setting: Setting) -> None:
        self.passed_over: set[str] = set()
        """The agents that have changed, and still came from the recording."""
        self._reach = reach
        self._gate = gate
        self._rules = rules
        self._setting = setting
        self._pool = Account("evaluation", setting.max_tokens, setting.max_cost, title="the evaluation")

    @classmethod
    @asynccontextmanager
    async def open(cls, config: Config, setting: Setting) -> AsyncIterator[Stage]:
        with tempfile.TemporaryDirectory(prefix="reach-eval-") as folder:
            async with Reach(config=_apart(config, Path(folder)), plugins=[_Silence()]) as reach:
                host = Host(reach)
                rules = Rules(host.agents, reach.config, setting.allowed)
                host.intercept(gate := Gate(reach, rules))
                await reach.serve([*reach.installed.values(), *_absent(reach.installed, setting)])
                yield cls(reach, gate, rules, setting)

    async def run(self, agent: str, input: str, recording: Recording | None = None) -> Outcome | Stop:
        """Run one case. `input` is JSON text."""
        try:
            (await Intake.of(self._reach, agent)).from_json(input.encode())
        except InvalidPayload as error:
            return Stop(str(error))
        rehearsal = Rehearsal(input, recording)
        task = await self._submit(agent, rehearsal)
        waits = [asyncio.create_task(work) for work in (self._attend(task, rehearsal), rehearsal.has_ending.wait())]
        try:
            done, _ = await asyncio.wait(waits, timeout=self._setting.timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
        await asyncio.gather(*done)  # which raises any error of the store
        if not done:
            rehearsal.end(Stop(f"it had no outcome within --timeout {self._setting.timeout:g}"))
        await task.cancel(by=_BY)
        del self._gate.rehearsals[task.id]
        return await self._outcome(task, rehearsal)

    async def spending(self) -> Spending:
        """Of all the cases so far."""
        [record] = await Host(self._reach).store.read([keys.call(self._pool.id)], Spending.FIELDS)
        return Spending.from_record(record)

    async def _submit(self, agent: str, rehearsal: Rehearsal) -> Task[Any]:
        def tell_the_gate(task_id: str) -> Change:  # before the task is stored, since the worker may start it at once
            self._gate.rehearsals[task_id] = rehearsal
            return Change([], [], [])

        first = rehearsal.recording.chain[0].call if rehearsal.recording else None
        lane, labels = (first.lane, first.labels) if first else (None, {})
        payload = Raw(rehearsal.input)
        id = await Host(self._reach).submit(
            agent, payload, tell_the_gate, pool=self._pool, priority=lane, labels=labels
        )
        assert id
        return self._reach.task(id)

    async def _attend(self, task: Task[Any], rehearsal: Rehearsal) -> None:
        """Wait for the task's end, and do what people did in the recording."""
        while not rehearsal.ending:
            try:
                await task.result()
                return
            except CallFailed:
                return
            except NeedsReview as wait:
                with suppress(Conflict):  # its parent has stopped waiting for it meanwhile
                    await self._review(wait, rehearsal)

    async def _review(self, wait: NeedsReview, rehearsal: Rehearsal) -> None:
        if wait.code == Code.APPROVAL:  # this starts nothing: it only brings the call to the gate
            await self._reach.review.approve(wait.message_id, by=_BY)
        elif wait.code == Code.QUESTION:
            await self._answer(wait, rehearsal)
        elif wait.code in FAILING:
            rehearsal.end(Outcome(failure=wait.reason))
        elif wait.code == Code.BUDGET:
            rehearsal.end(Stop(wait.reason.partition(": retry with")[0]))
        else:
            rehearsal.end(Stop(f"{wait.agent} needs a person: {wait.reason}"))

    async def _answer(self, question: NeedsReview, rehearsal: Rehearsal) -> None:
        review, chain = self._reach.review, rehearsal.counterpart_of_child(question.message_id).chain
        try:
            if chain and chain[0].result is not None:
                await review.complete(question.message_id, json.decode(chain[0].result), by=_BY)
            elif chain and chain[0].call.history[-1].code == Code.DISCARDED:
                await review.discard(question.message_id, by=chain[0].call.history[-1].by)
            else:
                rehearsal.end(Stop(f"{question.agent}: the question has no recorded answer"))
        except InvalidPayload as error:
            rehearsal.end(Stop(f"{question.agent}: the recorded answer no longer fits: {error}"))

    async def _outcome(self, task: Task[Any], rehearsal: Rehearsal) -> Outcome | Stop:
        if isinstance(rehearsal.ending, Stop):
            return rehearsal.ending
        chain = await read_chain(self._reach, task.id)
        if not (outcome := rehearsal.ending or Recording(chain).outcome()):
            return Stop(f"it was cancelled: {chain[-1].call.history[-1].reason}")
        self.passed_over.update(each.call.agent for each in rehearsal.answered if self._rules.has_changed(each))
        spent = total([*calls_in(chain), *rehearsal.answered])  # as the recorded side has it
        outcome.usage, outcome.model_time = spent.usage, spent.model_time
        return outcome


def _apart(config: Config, folder: Path) -> Config:
    """The project's configuration, with another store and nobody to notify."""
    return config.model_copy(
        update={
            "storage": f"sqlite:///{folder / 'store.db'}",
            "escalation": {_Nobody.name: {}},
            "retention": Config.model_fields["retention"].default,
            "max_finished_tasks": None,
            "worker": config.worker.model_copy(update={"drain": 0}),
        }
    )


def _absent(installed: dict[str, Agent[Any, Any]], setting: Setting) -> Iterable[Agent[Any, Any]]:
    agents: dict[str, Agent[Any, Any]] = {name: Absent(name) for name in setting.recorded}
    for each in setting.published:
        schemas = {"input_schema": each.input_schema, "output_schema": each.output_schema}
        absent = Absent(each.name, description=each.description, **schemas)
        agents[each.name] = pipeline(each.name, *each.stages, description=each.description) if each.stages else absent
    groups = tuple(f"{name}." for name, agent in installed.items() if agent.discover)
    return [agent for name, agent in agents.items() if name not in installed and not name.startswith(groups)]


class _Nobody:
    """An escalator that tells nobody."""

    name: ClassVar[str] = "nobody"
    Settings = reach_core.Settings

    def __init__(self, settings: reach_core.Settings) -> None:
        pass

    async def send(self, notice: Notice) -> None:
        pass


class _Silence:
    @hookimpl(tryfirst=True)
    def reach_escalators(self) -> list[type[Any]]:
        return [_Nobody]
