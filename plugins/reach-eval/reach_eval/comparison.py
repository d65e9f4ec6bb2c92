"""Sets a case's new outcome beside its recorded or expected one."""

from typing import Any, NamedTuple

from reach_core import Agent
from reach_eval.cases import Case
from reach_eval.differences import are_equal_as_typed, changed_fields
from reach_eval.expectations import in_full
from reach_eval.expected_cells import in_the_type_of
from reach_eval.recording import Outcome
from reach_eval.result_types import ResultType


class Comparison(NamedTuple):
    before: Outcome
    """The recorded outcome, or the expected result in full."""
    after: Outcome
    changed: list[str]
    """The fields in which the two outputs differ. There are none if a side failed."""


def compare(case: Case, after: Outcome, target: Agent[Any, Any], result_type: ResultType) -> Comparison:
    """Raises `CannotCompare` if an expected result does not say enough."""
    before = Outcome(output=_expected_in_full(case, after, result_type)) if case.is_expected else case.before
    if before.failure is not None or after.failure is not None:
        return Comparison(before, after, [])
    changed = changed_fields(before.output, after.output)
    if changed and not case.is_expected:
        old, new = result_type.with_tagged_bytes(before.output), result_type.with_tagged_bytes(after.output)
        changed = [] if are_equal_as_typed(target, old, new) else changed_fields(old, new)
    return Comparison(before, after, changed)


def _expected_in_full(case: Case, after: Outcome, result_type: ResultType) -> Any:
    expected = case.before.output
    typed = result_type.as_typed(after.output) if after.failure is None else None
    if case.is_untyped_cell:
        expected = in_the_type_of(after.output, typed, expected)
    return expected if after.failure is not None else in_full(expected, after.output, typed)
