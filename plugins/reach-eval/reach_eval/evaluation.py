"""Runs every case, has it judged, and reports."""

import asyncio
from collections import Counter
from collections.abc import Callable
from typing import Any

from msgspec import json

from reach_core import LANES, PERSON, Agent, AgentOptions, Config, Reach, UnknownAgent, UsageError
from reach_core.extend import suggest
from reach_eval.cases import Case
from reach_eval.comparison import compare
from reach_eval.expectations import CannotCompare
from reach_eval.judging import Judge, Scores
from reach_eval.recording import RecordedCall, calls_in
from reach_eval.report import CaseResult, Heading, Report, Side
from reach_eval.result_types import ResultType
from reach_eval.rules import Rules, absent_agents
from reach_eval.runner import Options, Runner
from reach_eval.runs import Stop
from reach_eval.verdicts import summarise


class Evaluation:
    """Making one raises `UsageError` for what could not run. `live` is only ever read."""

    def __init__(self, live: Reach, agent: str, options: Options) -> None:
        self._live = live
        self._options = options
        self.target = self._runnable(agent)
        self.result_type = ResultType(self.target, live.config)
        self._judge = self._runnable(options.judge) if options.judge else None
        if options.model and options.model not in (models := live.config.models):
            hint = suggest(options.model, models) or f"; reach.toml has {', '.join(models) or 'none'}"
            raise UsageError(f"--model names a [models.X] table, and there is no {options.model!r}{hint}")

    async def run(self, cases: list[Case], on_case: Callable[[], None]) -> Report:
        live, options = self._live, self._options
        judge = Judge(await live.describe(self._judge)) if self._judge else None
        recorded = [each for case in cases if case.recording for each in calls_in(case.recording.chain)]
        called = {name for each in recorded for name in (each.call.agent, each.call.called)} - {PERSON}
        absent = absent_agents(live.installed, called, await live.overview.agents(installed=False))
        room = asyncio.Semaphore(options.concurrency)

        async def run_case(runner: Runner, case: Case) -> CaseResult:
            async with room:
                result = await self._run_case(runner, case, judge)
            on_case()
            return result

        async with Runner.open(self._config(recorded), options, absent) as runner:
            tasks = [asyncio.create_task(run_case(runner, case)) for case in cases]
            try:
                results = await asyncio.gather(*tasks)
            finally:  # not a task group, which would hide an error that the user should read inside another
                for task in tasks:
                    task.cancel()
            spent = await runner.spending()
        versions = Counter(case.recording.chain[0].call.version for case in cases if case.recording)
        heading = Heading(
            agent=self.target.name,
            model=options.model,
            judge=options.judge,
            recorded_versions={} if self.target.stages else dict(versions.most_common()),
            passed_over=sorted(runner.passed_over),
            not_asked_again=sorted(runner.not_asked_again),
            spent_tokens=spent.tokens,
            spent_cost=spent.cost,
        )
        return summarise(heading, results)

    async def _run_case(self, runner: Runner, case: Case, judge: Judge | None) -> CaseResult:
        ending = await runner.run(self.target.name, case.input, case.recording)
        before = case.before
        after, stop = (None, ending) if isinstance(ending, Stop) else (ending, None)
        changed: list[str] = []
        scores: Scores | Stop = Scores()
        if after:
            try:
                comparison = compare(case, after, self.target, self.result_type)
            except CannotCompare as error:
                stop = Stop(str(error))
            else:
                changed = comparison.changed
                if judge:
                    scores = await judge.score_both(runner, case, comparison)
        if isinstance(scores, Stop):
            stop, scores = scores, Scores()
        return CaseResult(
            case=case.name,
            input=json.decode(case.input),
            before=before.output,
            after=after.output if after else None,
            is_expected=case.is_expected,
            changed=changed,
            before_run=Side.of(before, scores.before),
            after_run=Side.of(after, scores.after) if after else None,
            stopped=stop.reason if stop else None,
            allow=stop.allow if stop else None,
        )

    def _config(self, recorded: list[RecordedCall]) -> Config:
        """`--model` goes to the target, and to the agents beneath it that have asked a model or are new."""
        config, options = self._live.config, self._options
        if not options.model:
            return config
        new = set(options.allowed).intersection(self._live.installed).difference(each.call.agent for each in recorded)
        names = {self.target.name, *new, *(each.call.agent for each in recorded if each.uses_complete)}
        tables = {
            name: config.agents.get(name, AgentOptions()).model_copy(update={"model": options.model})
            for name, agent in self._live.installed.items()
            if name in names and name != options.judge and not agent.stages
        }
        return config.model_copy(update={"agents": config.agents | tables})

    def _runnable(self, name: str) -> Agent[Any, Any]:
        installed = self._live.installed
        if name not in installed:
            hint = suggest(name, installed) or ": add its file to `apps`, or install its plugin"
            raise UnknownAgent(f"an evaluation needs the code of {name!r}, which is not here{hint}")
        rules = Rules(installed, self._live.config, self._options.allowed)
        for lane in LANES:
            if danger := rules.why_unsafe(installed[name], lane):
                raise UsageError(f"{name} {danger}, so running it may have side effects. To run it, add --allow {name}")
        return installed[name]
