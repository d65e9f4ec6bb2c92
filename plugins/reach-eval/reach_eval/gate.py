"""The gate that every call and effect of an evaluation must pass.

It names what may run, and stops all else. So an effect of a kind that it has never heard of comes from the recording,
or stops its case.
"""

import asyncio
from typing import Any

from reach_core import Agent, Call, Code, Context, InvalidPayload, Reach, State
from reach_core.extend import Effect, Entry, Interceptor, NoResult, Result
from reach_eval.context import RecordedContext
from reach_eval.recording import MODEL_EFFECTS, Outcome, RecordedCall
from reach_eval.rules import Absent, Rules
from reach_eval.runs import CallRun, CaseRun, Counterpart, Stop
from reach_eval.stored_bytes import with_tagged_bytes

_SLEEP, _TIME = ("sleep", "sleep"), ("time", "the time")
_HARMLESS = frozenset({("deadline", "gather"), ("step", "step that refuses a tool call")})
"""The engine's own effects that touch nothing, by kind and target."""
_NEVER_ALLOWED = frozenset({"question", "signal", "spawn"})
_LONG_AGO = 1
"""As the end of a sleep, this makes it over at once."""
_RACE_LASTS = 5
"""Seconds."""


class Gate(Interceptor):
    def __init__(self, reach: Reach, rules: Rules) -> None:
        self.case_runs: dict[str, CaseRun] = {}
        """By task."""
        self._reach = reach
        self._rules = rules

    # Calls.

    async def before_call(self, call: Call) -> Result | NoResult | None:
        if not (case_run := self.case_runs.get(call.task_id)):
            return NoResult(State.CANCELLED, Code.CANCELLED, "it belongs to no case")
        if case_run.ending:
            await case_run.halt(case_run.ending)
        if call.message_id not in case_run.call_runs:
            case_run.call_runs[call.message_id] = CallRun(case_run, await self._counterpart(case_run, call))
        call_run, rules = case_run.call_runs[call.message_id], self._rules
        recorded, agent = call_run.recorded, rules.agents[call.agent]

        is_target = call.message_id == call.task_id and call.agent == call.called
        is_due = is_target or bool(recorded and rules.runs_again(recorded))
        if recorded and call_run.counterpart.has_same_input and not is_due:
            return await self._as_recorded(case_run, agent, recorded)
        if stop := self._objection(call, agent, None if is_target else recorded, is_due):
            await case_run.halt(stop)
        call_run.runs = True
        case_run.has_new_results |= not is_due
        return None

    def make_context(self, call: Call, run: Any) -> Context:
        return RecordedContext(run, call, self.case_runs[call.task_id].call_runs[call.message_id], self._rules.allowed)

    async def _counterpart(self, case_run: CaseRun, call: Call) -> Counterpart:
        if call.predecessor:
            chain = case_run.call_runs[call.predecessor].counterpart.chain[1:]
        elif call.parent_message_id:
            counterpart = case_run.counterpart_of_child(call.message_id)
            if counterpart.chain and counterpart.chain[0].call.agent == call.agent:
                return counterpart
            chain = counterpart.chain  # a pipeline that has been given another first stage
        else:
            chain = case_run.recording.chain if case_run.recording else []
        for place, recorded in enumerate(chain):
            if recorded.call.agent == call.agent:
                payload = (await self._reach.call(call.message_id)).request.payload
                return Counterpart(chain[place:], self._is_same_input(call, bytes(payload), recorded.input.encode()))
        return Counterpart([])

    def _is_same_input(self, call: Call, new: bytes, old: bytes) -> bool:
        codecs, config = [self._rules.agents[call.agent].input], self._reach.config
        return new == old or bool(with_tagged_bytes(new, codecs, config) == with_tagged_bytes(old, codecs, config))

    def _objection(
        self, call: Call, agent: Agent[Any, Any], recorded: RecordedCall | None, is_due: bool
    ) -> Stop | None:
        """Why the function may not run. `is_due` says that it is the target, or has changed and asked a model."""
        rules, name = self._rules, agent.name
        if isinstance(agent, Absent):
            return Stop(f"{name} would have to run, and its code is not here")
        if call.needs_approval and call.called not in rules.allowed:
            return Stop(f"{call.called} would have to run, and needs approval", call.called)
        if name in rules.allowed:
            return None
        if not is_due:
            return Stop(f"the call to {name} {_why_new(recorded is not None)}", name)
        if danger := rules.why_unsafe(agent, call.lane):
            return Stop(f"{name} would have to run, and {danger}", name)
        if recorded and recorded.sends_own_requests and not recorded.uses_complete and not recorded.children:
            return Stop(f"{name} has changed, and sends its own model requests", name)
        return None

    async def _as_recorded(
        self, case_run: CaseRun, agent: Agent[Any, Any], recorded: RecordedCall
    ) -> Result | NoResult:
        call, move = recorded.call, recorded.call.history[-1]
        case_run.answered += recorded.with_descendants()
        if move.state is State.FAILED or move.state is State.CANCELLED:
            return NoResult(move.state, Code(move.code), move.reason)
        if recorded.result is None:
            failure = next((each.failure for each in recorded.with_descendants() if each.failure is not None), None)
            unfinished = Stop(f"the recorded call to {call.agent} has not ended")
            await case_run.halt(unfinished if failure is None else Outcome(failure=failure))
        try:
            if not recorded.handoff:
                agent.output.decode(recorded.result, f"the recorded result of {call.agent}")
        except InvalidPayload as error:
            await case_run.halt(Stop(str(error)))
        return Result(recorded.result.encode(), recorded.handoff)

    # Effects.

    async def before_effect(self, effect: Effect[Any]) -> None:
        call, asked = effect.call, effect.asked
        if not (case_run := self.case_runs.get(call.task_id)):
            raise asyncio.CancelledError
        if case_run.ending:
            await case_run.halt(case_run.ending)
        call_run, what = case_run.call_runs[call.message_id], (asked.kind, asked.target)
        if what in MODEL_EFFECTS:
            case_run.has_new_results = True
            return
        if what in _HARMLESS or (asked.kind == "results" and asked.target.startswith("the results of ")):
            return  # `ctx.results` reads only the evaluation's own store here
        entry = call_run.match(effect)
        if entry and call_run.recorded and entry.id in call_run.recorded.abandoned:
            await _lose_the_race(case_run, asked.target)
        if what == _SLEEP:
            effect.adopt(Entry("", asked.target, "", until=_LONG_AGO))
        elif asked.kind == "child" and asked.target.startswith("the call to "):
            await self._before_child(call_run, effect, entry)
        elif what == ("question", "the question") and (question := call_run.child_of(entry)):
            if question[0].call.history[-1].code == Code.TIMED_OUT:
                raise TimeoutError("the question is past its timeout")
            case_run.expect_child(effect, Counterpart(question, has_same_input=True))
        elif entry and entry.has_ended:
            await self._adopt(case_run, effect, entry)
        elif what != _TIME:
            await self._before_new(call_run, effect)

    async def _before_child(self, call_run: CallRun, effect: Effect[Any], entry: Entry | None) -> None:
        """Any child may be made, since that only writes to the temporary store. `before_call` decides if it runs."""
        name, agents = effect.asked.target.removeprefix("the call to "), self._rules.agents
        group = agents.get(name.partition(".")[0])
        if name not in agents and not (group and group.discover):
            await call_run.case_run.halt(Stop(f"{name} is called, and is not installed or in `apps`"))
        chain = call_run.child_of(entry or call_run.entries.nearest(effect.asked))
        call_run.case_run.expect_child(effect, Counterpart(chain, has_same_input=entry is not None))

    async def _adopt(self, case_run: CaseRun, effect: Effect[Any], entry: Entry) -> None:
        try:
            effect.adopt(entry)
        except InvalidPayload as error:
            if entry.error:
                raise
            await case_run.halt(Stop(f"what was recorded for {entry.target} no longer fits: {error}"))

    async def _before_new(self, call_run: CallRun, effect: Effect[Any]) -> None:
        asked = effect.asked
        name = asked.target.removeprefix("step ") if asked.kind == "step" else asked.target
        allow = None if asked.kind in _NEVER_ALLOWED else name
        if allow is None or allow not in self._rules.allowed:
            nearest = call_run.entries.nearest(asked)
            why = _why_new(bool(nearest and (nearest.inputs, nearest.key) != (asked.inputs, asked.key)))
            await call_run.case_run.halt(Stop(f"{effect.call.agent}: {asked.target} {why}", allow))
        call_run.case_run.has_new_results = True

    # Model requests that an agent's own code sends.

    def allows_request(self, call: Call, step: str | None) -> bool:
        case_run = self.case_runs.get(call.task_id)
        if not case_run or case_run.ending:
            return False
        if step or call.agent in self._rules.allowed:  # a step that is running has been allowed
            case_run.has_new_results = True
            return True
        case_run.end(Stop(f"{call.agent} sends a model request of its own", call.agent))
        return False


async def _lose_the_race(case_run: CaseRun, target: str) -> None:
    """For an effect that lost a race in the recording: wait to be cancelled, as the recorded winner comes at once."""
    await asyncio.sleep(_RACE_LASTS)
    await case_run.halt(Stop(f"the agent still waits for {target}, which it gave up on in the recording"))


def _why_new(has_other_input: bool) -> str:
    return "has another input than in the recording" if has_other_input else "is not in the recording"
