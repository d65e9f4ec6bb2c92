"""The engine's states, codes and sentences, in the words of the pages."""

import re

from reach_core import PERSON, Call, State

STATES = {
    State.CREATED: "Not started",
    State.DISPATCHED: "Queued",
    State.PROCESSING: "Running",
    State.SUSPENDED: "Waiting",
    State.MANUAL_REVIEW: "In review",
    State.COMPLETED: "Completed",
    State.FAILED: "Failed",
    State.CANCELLED: "Cancelled",
}

_CODES = {
    "approval": "needs approval",
    "backoff": "backing off",
    "budget": "spending cap",
    "bug": "bug in the agent",
    "child_failed": "a child failed",
    "children": "waiting for children",
    "exhausted": "out of retries",
    "expired": "not started in time",
    "handed_back": "worker stopped",
    "interrupted": "cut off midway",
    "invalid": "invalid data",
    "late": "children too slow",
    "max_turns": "too many turns",
    "model": "waiting for a model",
    "model_access": "no access to the model",
    "parent_ended": "its caller ended",
    "person": "waiting for an answer",
    "plugin": "held by a plugin",
    "protocol": "worker too old",
    "replay": "changed between runs",
    "sleep": "sleeping",
    "timed_out": "its caller's time ran out",
    "timeout": "ran too long",
    "undone": "failed and cleaned up",
    "withdrawn": "no longer needed",
    "worker_lost": "worker died",
}

ADVICE = {
    "interrupted": "It was cut off, and is not safe to repeat blindly. Check what it had done before you retry it.",
    "max_turns": "Read its conversation first: the model may be going in circles.",
    "timed_out": "Its caller had set a time limit, which passed.",
    "undone": "It failed and then ran steps to clean up, so the results of its earlier steps may no longer hold.",
    "withdrawn": "The agent that asked has stopped waiting for it.",
}

_BEHIND = r"^waiting for task (\w+) \(\w+\), which has the turn in session .*"

_PHRASES = {
    _BEHIND: "waiting for an earlier task of its session",
    r"^(waiting until [\d-]+)T([\d:]+)\+00:00$": r"\1 \2 UTC",
    r"^(\S+) \([0-9a-f]{24}\): \1 needs approval$": r"\1 needs approval",
    r"\bmax_turns = (\d+)": r"\1 turns",
    r"^task \w+ takes no signal .*: it has already cancelled$": "the task has been cancelled",
    r"^task \w+ takes no signal .*: it has already ": "the task has already ",
    rf"\b(retry|complete|rollback) of {PERSON} \(\w+\)": "a question was answered",
    rf"(?<![\w.]){PERSON}\b": "the question",
    r": retry with --max-(tokens|cost)$": "",
    r" is missing: give INPUT, --file or --each$": " is missing",
    r"\bmax_tokens_per_task = ": "a cap of ",
    r"\bof max_cost_per_task = ": "of a cap of ",
    r"^its ancestor (\S+) \(\w+\) is completed: use rollback$": r"\1 has completed without it, so roll it back instead",
    r"^its ancestor (\S+) \(\w+\) is cancelled$": r"\1, which it worked for, is cancelled",
}

_DEEDS_BY_CODE = {"approved": "approved", "discarded": "discarded", "rollback": "rolled back"}
_DEEDS = {State.COMPLETED: "completed", State.CANCELLED: "cancelled", State.DISPATCHED: "retried"}


def code(name: str) -> str:
    return _CODES.get(name, name.replace("_", " "))


def plain(sentence: str) -> str:
    """A reason or an error, without what only makes sense in a terminal or inside the engine."""
    for pattern, replacement in _PHRASES.items():
        sentence = re.sub(pattern, replacement, sentence)
    return sentence


def task_ahead(reason: str) -> str | None:
    """The id in the status of a task that waits for its turn."""
    return match[1] if (match := re.match(_BEHIND, reason)) else None


def spawned_task(remark: str) -> str | None:
    """The id in the remark that `ctx.spawn` leaves."""
    return match[1] if (match := re.fullmatch("spawned ([0-9a-f]{24})", remark)) else None


def what_became_of(call: Call) -> str:
    """Why a form that was made for an earlier state of the call no longer applies."""
    now = f"It is now {STATES[call.state].lower()}."
    move = next((move for move in reversed(call.history) if move.by), None)
    if not move or move.code in ("parent_ended", "withdrawn", "timed_out"):
        return now
    if move.state is State.COMPLETED and call.agent == PERSON:
        return f"It was answered by {move.by}."
    deed = _DEEDS_BY_CODE.get(move.code) or _DEEDS.get(move.state, "reopened")
    return f"It was {deed} by {move.by}." if move is call.history[-1] else f"It was {deed} by {move.by}. {now}"
