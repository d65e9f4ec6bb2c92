"""The states of a call, and every move between them."""

from enum import StrEnum


class State(StrEnum):
    CREATED = "created"
    DISPATCHED = "dispatched"
    PROCESSING = "processing"
    SUSPENDED = "suspended"
    MANUAL_REVIEW = "manual_review"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


ENDED = frozenset({State.COMPLETED, State.FAILED, State.CANCELLED})

ENGINE, OPERATOR = "engine", "operator"

MOVES: dict[tuple[State, State], tuple[str, str]] = {
    # (from, to): (who may make the move, when). An operator may also make the engine's.
    (State.CREATED, State.DISPATCHED): (ENGINE, "queued"),
    (State.CREATED, State.MANUAL_REVIEW): (ENGINE, "a question"),
    (State.CREATED, State.CANCELLED): (ENGINE, "cancelled"),
    (State.DISPATCHED, State.PROCESSING): (ENGINE, "claimed"),
    (State.DISPATCHED, State.MANUAL_REVIEW): (ENGINE, "expired, or needs approval"),
    (State.DISPATCHED, State.FAILED): (ENGINE, "expired, dropped"),
    (State.DISPATCHED, State.CANCELLED): (ENGINE, "cancelled"),
    (State.PROCESSING, State.SUSPENDED): (ENGINE, "waits"),
    (State.PROCESSING, State.COMPLETED): (ENGINE, "result or handoff"),
    (State.PROCESSING, State.FAILED): (ENGINE, "failure"),
    (State.PROCESSING, State.MANUAL_REVIEW): (ENGINE, "gives up"),
    (State.PROCESSING, State.CANCELLED): (ENGINE, "cancelled"),
    (State.SUSPENDED, State.PROCESSING): (ENGINE, "resumed"),
    (State.SUSPENDED, State.CANCELLED): (ENGINE, "cancelled"),
    (State.MANUAL_REVIEW, State.DISPATCHED): (OPERATOR, "retry or approve"),
    (State.MANUAL_REVIEW, State.COMPLETED): (OPERATOR, "complete"),
    (State.MANUAL_REVIEW, State.CANCELLED): (OPERATOR, "discard or cancel"),
    (State.FAILED, State.DISPATCHED): (OPERATOR, "retry"),
    (State.FAILED, State.COMPLETED): (OPERATOR, "complete"),
    (State.COMPLETED, State.DISPATCHED): (OPERATOR, "rollback"),
}
