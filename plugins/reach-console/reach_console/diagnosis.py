"""Where a task is stuck, and why."""

from collections.abc import Container
from dataclasses import dataclass

from reach_console.timeline import BACKOFFS, ENDED, Timeline
from reach_core import Call, State

_URGENCY = ["review", "approval", "question", "unserved", "retrying", "signal", "running", "waiting", "queued"]


@dataclass
class Finding:
    """`call` is the first of `count` calls to one agent that are in the same situation."""

    kind: str
    call: Call
    count: int = 1


def diagnose(
    timeline: Timeline, state: State, served: Container[tuple[str, str]], *, is_in_line: bool
) -> list[Finding]:
    """The most urgent first. A call that only waits for its children is no finding: they are.

    `is_in_line` says that another task has the turn in its session.
    """
    first = timeline.calls[0]
    if state in ENDED:
        return [Finding(state.value, _ending(timeline))]
    if first.state is State.CREATED and (first.not_before > timeline.now or not first.session):
        return [Finding("time", first)]
    if first.state is State.CREATED or (is_in_line and state is not State.MANUAL_REVIEW):
        return [Finding("turn", first)]
    unfinished = [call for call in timeline.calls if call.state not in ENDED]
    parents = {call.parent_message_id for call in unfinished}
    findings: dict[tuple[str, str], Finding] = {}
    for call in unfinished:
        kind = _situation(call, served)
        if kind in ("review", "unserved", "signal") or call.message_id not in parents:
            findings.setdefault((kind, call.agent), Finding(kind, call, 0)).count += 1
    ordered = sorted(findings.values(), key=lambda finding: _URGENCY.index(finding.kind))
    return ordered or [Finding("running", first)]  # it ended between two reads of the store


def _situation(call: Call, served: Container[tuple[str, str]]) -> str:
    code = call.history[-1].code
    if call.state is State.MANUAL_REVIEW:
        return code if code in ("approval", "question") else "review"
    if (call.agent, call.lane) not in served:
        return "unserved"
    if code == "signal":
        return "signal"
    if call.state is State.SUSPENDED:
        return "retrying" if code in BACKOFFS else "waiting"
    return "running" if call.state is State.PROCESSING else "queued"


def _ending(timeline: Timeline) -> Call:
    """The call that gave the task its result, or in which its failure began."""
    by_id, call = timeline.by_id, timeline.calls[0]
    while True:
        move = call.history[-1]
        if call.state is State.COMPLETED and call.successor in by_id:
            call = by_id[call.successor]
            continue
        children = timeline.children.get(call.message_id, []) if move.code == "child_failed" else []
        if not (causes := [child for child in children if child.history[-1].reason == move.reason]):
            return call
        call = causes[0]
