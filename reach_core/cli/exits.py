"""How a command ends: its exit code, and what it says about an error."""

from collections.abc import Sequence

from reach_core.errors import CallFailed, NeedsReview, ReachError, UsageError
from reach_core.protocol.codes import Code

DONE, FAILED, USAGE, NEEDS_PERSON = range(4)
INTERRUPTED, BROKEN_PIPE = 130, 141  # what a shell reports for SIGINT and SIGPIPE

_RETRY, _COMPLETE = "review retry {}", "review complete {} --result JSON"
_WAYS_ON: dict[str, tuple[str, ...]] = {
    Code.QUESTION: (_COMPLETE,),
    Code.APPROVAL: ("review approve {}",),
    Code.BUDGET: (f"{_RETRY} --max-tokens N", f"{_RETRY} --max-cost X"),
    Code.UNDONE: (f"{_RETRY} --from-start", f"{_RETRY} --keep", _COMPLETE),
}


class BehindReview(NeedsReview):
    """A task cannot start, since the one that has the turn in its session waits for a person. That one is `ahead`."""

    def __init__(self, task_id: str, ahead: NeedsReview) -> None:
        reason = f"task {ahead.task_id} has the turn in its session, and waits for a person: {ahead.reason}"
        super().__init__(reason, code=ahead.code, task_id=task_id, agent=ahead.agent, message_id=ahead.message_id)
        self.ahead = ahead


def how_to_go_on(task_id: str) -> str:
    return f"Task {task_id} is kept. Any worker goes on with it, and so does:\n  reach result {task_id} --serve"


def code_of(error: ReachError) -> int:
    return NEEDS_PERSON if isinstance(error, NeedsReview) else USAGE if isinstance(error, UsageError) else FAILED


def explain(error: ReachError) -> str:
    """The error, with the commands that lead on from it."""
    if isinstance(error, BehindReview):
        return f"An earlier task of the session must end first. {explain(error.ahead)}\n{how_to_go_on(error.task_id)}"
    if isinstance(error, NeedsReview):
        ways = ("show {}", *_WAYS_ON.get(error.code, (_RETRY, _COMPLETE)), "review discard {}")
        commands = "".join(f"\n  reach {way.format(error.message_id)}" for way in ways)
        return f"Task {error.task_id} waits for a person.\n{error.agent}: {error.reason}{commands}"
    if isinstance(error, CallFailed):
        verb = "was cancelled" if error.code in (Code.CANCELLED, Code.DISCARDED) else "failed"
        return f"Error: {error.agent} {verb}: {error.reason}\n  reach show {error.message_id}"
    return f"Error: {error}"


def worst(codes: Sequence[int]) -> int:
    """The exit code for many tasks. A failure counts before a wait."""
    return min((code for code in codes if code != DONE), default=DONE)


def tally(codes: Sequence[int]) -> str:
    names = {DONE: "completed", FAILED: "failed", NEEDS_PERSON: "waiting for a person"}
    return "Tasks: " + ", ".join(f"{codes.count(code):,} {name}" for code, name in names.items() if code in codes) + "."
