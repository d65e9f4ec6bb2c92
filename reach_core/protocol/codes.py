"""Why a call is in its state. A code is a word for programs; the reason beside it is a sentence for people."""

from enum import StrEnum
from typing import NamedTuple

from reach_core.protocol.states import State


class Code(StrEnum):
    RETRY = "retry"
    ROLLBACK = "rollback"
    REOPENED = "reopened"
    APPROVED = "approved"
    CHILDREN = "children"
    PERSON = "person"
    SLEEP = "sleep"
    SIGNAL = "signal"
    MODEL = "model"
    BACKOFF = "backoff"
    PLUGIN = "plugin"
    ERROR = "error"
    HANDED_BACK = "handed_back"
    WORKER_LOST = "worker_lost"
    QUESTION = "question"
    APPROVAL = "approval"
    EXHAUSTED = "exhausted"
    MAX_TURNS = "max_turns"
    TIMEOUT = "timeout"
    LATE = "late"
    EXPIRED = "expired"
    REPLAY = "replay"
    UNDONE = "undone"
    INTERRUPTED = "interrupted"
    MODEL_ACCESS = "model_access"
    BUDGET = "budget"
    PROTOCOL = "protocol"
    FAILURE = "failure"
    INVALID = "invalid"
    BUG = "bug"
    CHILD_FAILED = "child_failed"
    CANCELLED = "cancelled"
    DISCARDED = "discarded"
    PARENT_ENDED = "parent_ended"
    WITHDRAWN = "withdrawn"
    TIMED_OUT = "timed_out"


class Meaning(NamedTuple):
    states: tuple[State, ...]
    """The states that a call can be in with this code."""
    text: str
    is_chosen_wait: bool = False
    """The agent asked for this wait, so it is no part of a hop's latency."""
    starts_attempt: bool = False
    """Going on from here counts as a new attempt."""
    keeps_answers: bool = False
    """The cause casts no doubt on what models have answered, so a retry does not ask them again."""
    in_bulk: bool = True
    """A bulk retry includes it."""


_QUEUED, _WAITS, _REVIEW = State.DISPATCHED, State.SUSPENDED, State.MANUAL_REVIEW
_FAILED, _CANCELLED = State.FAILED, State.CANCELLED

CODES: dict[str, Meaning] = {
    Code.RETRY: Meaning((_QUEUED,), "An operator retried it"),
    Code.ROLLBACK: Meaning((_QUEUED,), "An operator rolled it back"),
    Code.REOPENED: Meaning((_QUEUED, _WAITS), "An operator reopened one of its descendants"),
    Code.APPROVED: Meaning((_QUEUED,), "An operator approved it"),
    Code.CHILDREN: Meaning((_WAITS,), "It waits for children", is_chosen_wait=True),
    Code.PERSON: Meaning((_WAITS,), "It waits for the answer to a question", is_chosen_wait=True),
    Code.SLEEP: Meaning((_WAITS,), "It waits for a time", is_chosen_wait=True),
    Code.SIGNAL: Meaning((_WAITS,), "It waits for a signal", is_chosen_wait=True),
    Code.MODEL: Meaning((_WAITS,), "It waits for a model's rate limit or outage, or for room under a spending cap"),
    Code.BACKOFF: Meaning((_WAITS,), "It waits to try a model again"),
    Code.PLUGIN: Meaning((_WAITS, _REVIEW), "A plugin's effect waits, or needs a person", is_chosen_wait=True),
    Code.ERROR: Meaning((_WAITS,), "It raised an exception, and will be retried", starts_attempt=True),
    Code.HANDED_BACK: Meaning((_WAITS,), "Its worker stopped"),
    Code.WORKER_LOST: Meaning((_WAITS, _REVIEW), "Its worker died; in review, five times", starts_attempt=True),
    Code.QUESTION: Meaning((_REVIEW,), "An agent asks a person", in_bulk=False),
    Code.APPROVAL: Meaning((_REVIEW,), "It needs approval before it starts", keeps_answers=True, in_bulk=False),
    Code.EXHAUSTED: Meaning((_REVIEW, _FAILED), "Its retries are used up"),
    Code.MAX_TURNS: Meaning((_REVIEW,), "Its model still calls tools after `max_turns`", keeps_answers=True),
    Code.TIMEOUT: Meaning((_REVIEW,), "It ran for longer than `timeout`"),
    Code.LATE: Meaning((_REVIEW,), "Its `gather` is past its timeout", keeps_answers=True),
    Code.EXPIRED: Meaning((_REVIEW, _FAILED), "It was not started within `ttl_seconds`"),
    Code.REPLAY: Meaning((_REVIEW,), "Its replay does not match its journal"),
    Code.UNDONE: Meaning((_REVIEW,), "It failed, and ran steps or children to clean up", in_bulk=False),
    Code.INTERRUPTED: Meaning((_REVIEW,), "It is not `repeatable`, and was cut off"),
    Code.MODEL_ACCESS: Meaning((_REVIEW,), "No model, a refused key or an empty balance", keeps_answers=True),
    Code.BUDGET: Meaning((_REVIEW,), "Its task is at a spending cap", keeps_answers=True),
    Code.PROTOCOL: Meaning((_REVIEW,), "Its sender is newer than the worker"),
    Code.FAILURE: Meaning((_FAILED,), "It raised `Failure`"),
    Code.INVALID: Meaning((_FAILED,), "A value does not fit its type, or is past a limit"),
    Code.BUG: Meaning((_FAILED,), "It raised an exception that no retry would mend"),
    Code.CHILD_FAILED: Meaning((_FAILED,), "It did not catch a child's failure"),
    Code.CANCELLED: Meaning((_CANCELLED,), "Its task was cancelled"),
    Code.DISCARDED: Meaning((_CANCELLED,), "An operator discarded it"),
    Code.PARENT_ENDED: Meaning((_CANCELLED,), "Its parent ended, or started afresh"),
    Code.WITHDRAWN: Meaning((_CANCELLED,), "Its asker stopped waiting for the answer"),
    Code.TIMED_OUT: Meaning((_CANCELLED,), "Its caller's `timeout=` passed"),
}

CHOSEN_WAITS = frozenset(code for code, meaning in CODES.items() if meaning.is_chosen_wait)
