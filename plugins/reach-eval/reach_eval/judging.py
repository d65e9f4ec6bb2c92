"""Having an agent score an output."""

from contextlib import suppress
from math import isfinite
from typing import Any, NamedTuple

from msgspec import json

from reach_core import Profile, UsageError
from reach_eval.cases import Case
from reach_eval.comparison import Comparison
from reach_eval.expectations import fields_lacking
from reach_eval.recording import Outcome
from reach_eval.runner import Runner
from reach_eval.runs import Stop

_OFFERED = ("input", "output", "expected")


class Scores(NamedTuple):
    """A side that failed has none."""

    before: float | None = None
    after: float | None = None


class Judge:
    """It sees one output at a time, and is not told which side that is from."""

    def __init__(self, profile: Profile) -> None:
        self._name, schema = profile.name, profile.input_schema
        self._takes_text = schema.get("type") == "string"
        self._fields = schema.get("properties") or _OFFERED
        of_output = schema.get("properties", {}).get("output", {})
        self._takes_a_class = b'"$ref"' in json.encode(of_output)
        if unknown := set(schema.get("required", ())).difference(_OFFERED):
            offered = ", ".join(_OFFERED)
            raise UsageError(f"the judge {self._name} needs {min(unknown)!r}: it can take text, or any of {offered}")

    async def score_both(self, runner: Runner, case: Case, comparison: Comparison) -> Scores | Stop:
        """An output that has not changed is judged once, so the judge's own noise cannot tell it from itself."""
        before, after, changed = comparison
        given = {"input": json.decode(case.input)}
        if case.is_expected:
            given["expected"] = before.output
        new = await self._score(runner, given, after)
        if isinstance(new, Stop):
            return new
        is_same = not changed and after.failure is None and before.failure is None
        old = new if is_same else await self._score(runner, given, before)
        if isinstance(old, Stop):
            return old
        scores = Scores(old, new)
        if case.is_expected and (field := self._overlooked_field(comparison, scores)):
            return Stop(f"the result has no field {field!r}, which is expected, and the judge scored it no lower")
        return scores

    def _overlooked_field(self, comparison: Comparison, scores: Scores) -> str | None:
        """A judge's class drops a field that it does not know, such as a misspelt one, and sees two equal outputs."""
        if not self._takes_a_class or scores.before is None or scores.after is None or scores.after < scores.before:
            return None
        return next(fields_lacking(comparison.before.output, comparison.after.output), None)

    async def _score(self, runner: Runner, given: dict[str, Any], side: Outcome) -> float | Stop | None:
        """`given` is what the judge is offered besides the output."""
        if side.failure is not None:
            return None
        outcome = await runner.run(self._name, json.encode(self._payload(given, side.output)).decode())
        if isinstance(outcome, Stop):
            return Stop(f"the judge was stopped: {outcome.reason}", outcome.allow)
        if outcome.failure is not None:
            return Stop(f"the judge failed: {outcome.failure}")
        answer: Any = outcome.output.get("score") if isinstance(outcome.output, dict) else outcome.output
        with suppress(TypeError, ValueError, OverflowError):
            if isfinite(score := float(answer)):
                return score
        return Stop("the judge gave no score: it must return a number, a boolean, or an object with a `score`")

    def _payload(self, given: dict[str, Any], output: Any) -> Any:
        if self._takes_text:
            return output if isinstance(output, str) else json.encode(output).decode()
        offered = given | {"output": output}
        return {name: offered[name] for name in _OFFERED if name in offered and name in self._fields}
