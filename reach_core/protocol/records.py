"""What is stored about a call beside its messages. Renaming a field here changes the storage format."""

from __future__ import annotations

from typing import Any, Literal

from msgspec import Struct, json, structs

from reach_core.config import Lane
from reach_core.errors import CallFailed, IllegalMove
from reach_core.protocol.codes import CHOSEN_WAITS, CODES
from reach_core.protocol.ids import first_id_at, time_of
from reach_core.protocol.states import ENGINE, MOVES, State
from reach_core.protocol.usage import NO_USAGE, Usage

PERSON = "@person"
"""The agent that `ctx.ask` calls. No function can have this name."""

OPEN = "open"
"""Format 1 listed all unfinished tasks under this one name, where they stay until they next move."""


class Move(Struct, omit_defaults=True, gc=False):
    """One step in a call's life. `code` is from the table in `codes.py`, `reason` is for people, `by` an operator."""

    state: State
    at: float
    code: str = ""
    reason: str = ""
    by: str | None = None


class InFlight(Struct, frozen=True, gc=False):
    """A call's unanswered requests to one model, and what the task is charged for them if they are cut off."""

    requests: int = 0
    tokens: int = 0
    cost: float = 0


class Account(Struct, frozen=True, omit_defaults=True, gc=False):
    """A record that counts spending, and the caps on it that a call obeys until an operator replaces them."""

    id: str
    max_tokens: int | None = None
    max_cost: float | None = None
    title: str = ""
    """What people call a pool, such as "batch nightly". A task's own account has none."""


class Call(Struct, omit_defaults=True, gc=False):
    """One request to one agent. The first call of a task has the task's id."""

    message_id: str
    task_id: str
    parent_message_id: str | None
    agent: str
    lane: Lane
    created_at: float
    origin: str
    """The call that the caller waits on: this one, or the first in a chain of handoffs."""
    called: str
    """The agent or pipeline that the caller named."""
    history: list[Move]
    state: State = State.CREATED
    format: int = 1
    """The storage format of the release that created it."""

    # Its place in the task.
    caller_queue: str | None = None
    depth: int = 0
    handoffs: int = 0
    route: tuple[str, ...] = ()
    predecessor: str | None = None
    successor: str | None = None
    key: str | None = None
    ttl_seconds: float | None = None
    drop_on_expiry: bool = False
    max_tokens: int | None = None
    max_cost: float | None = None
    answer_schema: dict[str, Any] | None = None
    needs_approval: bool = False
    """Whether it is a stage of a pipeline that has the option `approval`."""
    approved: str = ""
    """The digest of the payload that an operator has approved."""

    # What every call of its task has.
    labels: dict[str, str] = {}
    session: str | None = None
    shared_account: str | None = None
    pool: Account | None = None
    """A second account, which a plugin has put many tasks in. See `calls/pools.py`."""

    # Only on a task's first call.
    not_before: float = 0
    spawned_by: str | None = None
    """The call that made this task."""

    # On a task's first call and its successors.
    listed_as: str = OPEN
    """The index of unfinished tasks that has the task, if any does."""
    is_awaited: bool = False
    """Whether its submitter waits for the result in another process, and would like that with the hint."""

    # How it went.
    version: str = ""
    attempts: int = 0
    counted_attempts: int = 1
    """The attempts that the statistics have already counted."""
    failures: int = 0
    """The failed attempts since it last got further than ever before."""
    furthest: int = 0
    """The most results that any failed attempt has kept for the next."""
    deaths: int = 0
    is_under_way: bool = False
    """Whether code that is not `repeatable` has started, and has neither returned nor raised."""
    is_undone: bool = False
    """Whether it cleaned up after the exception that ended its last attempt, so earlier results may not hold."""
    queue_time: float = 0
    own_time: float = 0
    model_time: float = 0
    wait_time: float = 0
    """Spent on children, people and `ctx.sleep`."""
    usage: Usage = NO_USAGE
    in_flight: dict[str, InFlight] | None = None
    """By the name of the model. It is stored before a request is sent, so that a death cannot hide the request."""

    # What operators did. Each action that runs the call again begins a new edition, and a journal entry keeps the
    # edition that made it. So an entry is from before the last retry if its edition is lower than `retried_in`.
    edition: int = 0
    retried_in: int = 0
    changed_in: int = 0
    """The last edit of its payload, or rollback of it or of a descendant."""
    rolled_back_in: int = 0
    restarted_in: int = 0
    """The last `retry --from-start`."""
    edits: int = 0
    reopened: bool = False
    """Whether it, or a call that handed off to it, had already ended once."""

    @property
    def caller(self) -> str | None:
        """The agent that waits for this call, unless a client does."""
        return self.caller_queue and self.caller_queue.partition(":")[0]

    @property
    def account(self) -> str:
        """The task whose record counts this call's spending: its own, or the first in its line of spawns."""
        return self.shared_account or self.task_id

    @property
    def accounts(self) -> list[Account]:
        """All that its spending counts against: the task's, and then its pool."""
        own = Account(self.account, self.max_tokens, self.max_cost)
        return [own, self.pool] if self.pool else [own]

    @property
    def capped_accounts(self) -> list[Account]:
        return [account for account in self.accounts if account.max_tokens or account.max_cost]

    @property
    def is_capped(self) -> bool:
        """Whether it obeys a cap on spending."""
        return bool(self.max_tokens or self.max_cost or (self.pool and self.capped_accounts))

    @property
    def new_retries(self) -> int:
        """The retries since an operator last acted. Statistics have counted the earlier ones."""
        return max(0, self.attempts - self.counted_attempts)

    @property
    def hop_time(self) -> float:
        """From its sending to its latest move, less the time of models and of chosen waits."""
        return max(0, self.history[-1].at - self.created_at - self.model_time - self.wait_time)

    @property
    def idempotency_key(self) -> str:
        """The same on every retry, until an operator edits the payload or starts the call afresh."""
        key = f"{self.message_id}-{self.edits}" if self.edits else self.message_id
        return f"{key}-r{self.restarted_in}" if self.restarted_in else key

    @property
    def place_in_line(self) -> str:
        """For a task's first call: its member in its session's line."""
        return f"{max(first_id_at(self.not_before), self.task_id[:13])}:{self.task_id}"

    @property
    def submitted_at(self) -> float:
        """When its task was submitted."""
        return time_of(self.task_id)

    def move(self, state: State, at: float, code: str = "", reason: str = "", by: str | None = None) -> None:
        """Make a move that the transition table allows, or raise `IllegalMove`. Nothing else sets `state`."""
        rule = MOVES.get((self.state, state))
        if rule is None or (rule[0] != ENGINE and by is None):
            without = " without an operator" if rule else ""
            raise IllegalMove(f"call {self.message_id} cannot go from {self.state} to {state}{without}")
        if code and state not in CODES[code].states:
            raise IllegalMove(f"call {self.message_id} cannot be {state} with the code {code}")
        self.state = state
        self.history.append(Move(state, at, code, reason, by))

    def begin(self, now: float) -> None:
        """Move a claimed call to `processing`. Going on after a wait or a hand-back is not a new attempt."""
        last = self.history[-1]
        self.move(State.PROCESSING, now)
        if last.state is State.DISPATCHED:
            self.queue_time += max(0, now - last.at)
        if last.state is State.DISPATCHED or (last.code and CODES[last.code].starts_attempt):
            self.attempts += 1
        elif last.code in CHOSEN_WAITS:
            self.wait_time += max(0, now - last.at)

    def count_in_flight(self, model: str, change: Literal[1, -1], charge: Usage) -> None:
        """A request begins or ends. The dictionary is replaced, since observers may hold the earlier one."""
        in_flight = dict(self.in_flight or {})
        before = in_flight.pop(model, InFlight())
        if (requests := before.requests + change) > 0:
            tokens, cost = before.tokens + change * charge.tokens, before.cost + change * (charge.cost or 0)
            in_flight[model] = InFlight(requests, tokens, cost)
        self.in_flight = in_flight or None

    def limit_spending(self, tokens: int | None, cost: float | None) -> None:
        """Lower the caps on the task's spending that this call and its descendants obey."""
        if tokens:
            self.max_tokens = min(tokens, self.max_tokens or tokens)
        if cost:
            self.max_cost = min(cost, self.max_cost or cost)


class Outcome(Struct, omit_defaults=True, gc=False):
    """What a caller gets, kept on the origin. `message_id` and `agent` name the last call in the chain of handoffs."""

    state: State
    message_id: str
    agent: str
    at: float
    code: str = ""
    reason: str = ""
    cause: tuple[str, str] | None = None
    """The message id and agent of the descendant where a failure began."""

    def failure(self) -> CallFailed:
        message_id, agent = self.cause or (self.message_id, self.agent)
        return CallFailed(self.reason, code=self.code, agent=agent, message_id=message_id)


class ModelAttempt(Struct, kw_only=True, omit_defaults=True, tag="model"):
    """One request to a model.

    `outcome` is "clean", "repaired", "asked_again", "unusable", "error" or, for an answered probe, "probe". It is
    "captured" for an answered request that the call's own code sent, and "recorded" for `ctx.record_usage`.
    """

    model: str
    """The name of its `[models.X]` table."""
    adapter: str = ""
    provider_model: str = ""
    server: str = ""
    """The host that it went to, without a port or a path."""
    started_at: float
    duration: float = 0
    outcome: str
    usage: Usage
    system_prompt: str = ""
    user_prompt: str = ""
    text: str | None = None
    finish_reason: str | None = None
    error: str | None = None
    error_type: str | None = None
    """One of a few values to group errors by: an HTTP status, or a word such as "timeout" or "unusable"."""
    sent: dict[str, Any] = {}
    turn: str = ""
    """If it is part of an exchange: the id of its turn, as `reach.exchanges` gives it."""

    def as_stored(self) -> ModelAttempt:
        """An exchange's messages are in the journal, and only its first request need say what was sent where."""
        if not self.turn:
            return self
        stored = structs.replace(self, system_prompt="", user_prompt="", duration=round(self.duration, 4))
        if not self.error:
            stored.text = None
            if not self.user_prompt:
                stored.adapter, stored.server, stored.sent = "", "", {}
        return stored


class Action(Struct, kw_only=True, omit_defaults=True, tag="action"):
    """What an operator did to a call. `before` and `after` hold its state and whatever else the action changed."""

    action: str
    by: str
    at: float
    before: dict[str, Any]
    after: dict[str, Any]


class Traceback(Struct, kw_only=True, tag="traceback"):
    """An exception that ended an attempt."""

    at: float
    text: str


class Remark(Struct, kw_only=True, tag="remark"):
    """What a plugin's effect has to say in the trace."""

    at: float
    target: str
    text: str


Note = ModelAttempt | Action | Traceback | Remark

encode = json.Encoder().encode
read_call = json.Decoder(Call).decode
read_move = json.Decoder(Move).decode
read_outcome = json.Decoder(Outcome).decode
read_note = json.Decoder(Note).decode
