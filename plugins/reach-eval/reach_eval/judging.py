"""Having an agent score an output."""

from contextlib import suppress
from math import isfinite
from typing import Any, NamedTuple

from msgspec import json

from reach_core import Profile, UsageError
from reach_eval.cases import Case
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
        if unknown := set(schema.get("required", ())).difference(_OFFERED):
            offered = ", ".join(_OFFERED)
            raise UsageError(f"the judge {self._name} needs {min(unknown)!r}: it can take text, or any of {offered}")

    async def score_both(self, runner: Runner, case: Case, after: Outcome, *, has_changed: bool) -> Scores | Stop:
        """An output that has not changed is judged once, so the judge's own noise cannot tell it from itself."""
        new = await self._score(runner, case, after)
        if isinstance(new, Stop):
            return new
        is_same = not has_changed and after.failure is None and case.before.failure is None
        old = new if is_same else await self._score(runner, case, _before_in_full(case, after))
        return old if isinstance(old, Stop) else Scores(old, new)

    async def _score(self, runner: Runner, case: Case, side: Outcome) -> float | Stop | None:
        if side.failure is not None:
            return None
        outcome = await runner.run(self._name, json.encode(self._payload(case, side.output)).decode())
        if isinstance(outcome, Stop):
            return Stop(f"the judge was stopped: {outcome.reason}", outcome.allow)
        if outcome.failure is not None:
            return Stop(f"the judge failed: {outcome.failure}")
        given: Any = outcome.output.get("score") if isinstance(outcome.output, dict) else outcome.output
        with suppress(TypeError, ValueError, OverflowError):
            if isfinite(score := float(given)):
                return score
        return Stop("the judge gave no score: it must return a number, a boolean, or an object with a `score`")

    def _payload(self, case: Case, output: Any) -> Any:
        if self._takes_text:
            return output if isinstance(output, str) else json.encode(output).decode()
        offered = {"input": json.decode(case.input), "output": output}
        if case.is_expected:
            offered["expected"] = case.before.output
        return {name: value for name, value in offered.items() if name in self._fields}


def _before_in_full(case: Case, after: Outcome) -> Outcome:
    """An expected result may give only some fields. A judge needs a whole output, so the new one supplies the rest."""
    return Outcome(output=_laid_over(case.before.output, after.output)) if case.is_expected else case.before


def _laid_over(top: Any, base: Any) -> Any:
    if not (isinstance(top, dict) and top and isinstance(base, dict)):
        return top
    return base | {name: _laid_over(value, base.get(name)) for name, value in top.items()}
