"""The rules of what is written when a call moves. Workers, chores, clients and operators all write through here.

A commit is guarded in one of two ways. The call's owner `fence`s it with the token of its claim. Anyone else `expect`s
the call to be as they read it, and takes it off its queue, which voids the owner's token. So of two writers, the first
wins and the second is refused.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Literal

from reach_core.agents.directory import Target
from reach_core.config import Lane
from reach_core.engine import counters
from reach_core.engine.observers import CallEvent, Event, ModelEvent, snapshot
from reach_core.engine.outcomes import Ending
from reach_core.engine.session import resolve
from reach_core.engine.stored import Stored
from reach_core.escalation.notice import Notice, NoticeKind
from reach_core.protocol import keys
from reach_core.protocol.envelope import write_reply, write_request
from reach_core.protocol.records import PERSON, Call, ModelAttempt, Move, Note, Outcome, encode
from reach_core.protocol.states import ENDED, State
from reach_core.protocol.usage import Usage
from reach_core.storage import (
    LEASE,
    Add,
    AtMost,
    Change,
    Delete,
    Dequeue,
    Enqueue,
    Equals,
    Index,
    Operation,
    Put,
    Reached,
    Unindex,
    When,
)

if TYPE_CHECKING:
    from reach_core.engine.runtime import Runtime

Settled = Callable[[int | Exception | None], None]
_HIGH_LANE_TTL = 60
_REASON_LENGTH = 2000


class Commit:
    """One atomic change, built up by its methods and then sent."""

    def __init__(self, runtime: Runtime, lane: Lane = "normal", *, patient: bool = True) -> None:
        self._runtime = runtime
        self.change = Change([], [], [])
        self.operations = self.change.operations
        self.size = 0
        self.urgent = lane == "high"
        self.patient = patient
        self._events: list[Event] | None = [] if runtime.observers.watching else None
        self._ending: tuple[str, Ending] | None = None
        self._sign_of_life: tuple[str, int] | None = None
        self._then: Settled | None = None
        self.now = runtime.session.now()

    # Guarding and sending.

    def fence(self, key: str, token: bytes) -> None:
        self.change.guards.append(Equals(key, LEASE, token))

    def expect(self, stored: Stored) -> None:
        key, record = keys.call(stored.call.message_id), stored.record
        self.change.guards += [Equals(key, field, record.get(field)) for field in (keys.CALL, LEASE, keys.OUTCOME)]

    def take(self, stored: Stored) -> Call:
        """Expect a call, and take it from its queue or its owner, who hears of it."""
        self.expect(stored)
        self.release(stored.call, waited=True)
        self.change.topics.append(keys.call(stored.call.message_id))
        return stored.call

    def send(self, then: Settled | None = None) -> None:
        self._then = then
        self._runtime.session.send(self)

    async def apply(self) -> bool:
        """Send the commit, and say whether its guards held."""
        future: asyncio.Future[int | None] = asyncio.get_running_loop().create_future()
        self.send(partial(resolve, future))
        return await future is None

    def settle(self, outcome: int | Exception | None) -> None:
        if outcome is None:
            if self._sign_of_life:
                self._runtime.signs_of_life.update([self._sign_of_life])
            if self._ending:
                self._runtime.outcomes.settle(*self._ending)
            for event in self._events or ():
                self._runtime.observers.emit(event)
        if self._then:
            self._then(outcome)

    # Beginning.

    def new_call(self, target: Target, priority: Lane | None, caller: Call | None) -> Call:
        """Make, but do not write, a task's first call or a child of `caller`."""
        id = self._runtime.session.new_id()
        lane = priority or target.priority or (caller.lane if caller else "normal")
        named, first = target.named.options[lane], target.first.options[lane]
        call = Call(
            id,
            caller.task_id if caller else id,
            caller.message_id if caller else None,
            target.first.name,
            lane,
            self.now,
            id,
            target.named.name,
            [Move(State.CREATED, self.now)],
            route=target.route,
            ttl_seconds=named["ttl_seconds"] or first["ttl_seconds"],
            drop_on_expiry="drop" in (named["on_expiry"], first["on_expiry"]),
            max_tokens=named["max_tokens_per_task"],
            max_cost=named["max_cost_per_task"],
        )
        if caller:
            call.caller_queue = keys.queue(caller.agent, caller.lane)
            call.depth = caller.depth + 1
            call.limit_spending(caller.max_tokens, caller.max_cost)
        elif lane == "high":
            call.ttl_seconds = call.ttl_seconds or _HIGH_LANE_TTL
        return call

    def create(self, call: Call, payload: bytes, sender: str | None) -> None:
        """Write a new call's request, and list it. It must still be dispatched, or sent to review."""
        self.put_request(call, payload, sender)
        id, operations = call.message_id, self.operations
        operations.append(Index(keys.MESSAGES, id))
        if id == call.task_id:
            operations += Index(keys.OPEN_TASKS, id), Index(keys.tasks_of(call.called), id)
        else:
            operations += Index(keys.calls_of(call.task_id), id), Add(keys.call(call.task_id), {keys.CALLS: 1})

    def put_request(self, call: Call, payload: bytes, sender: str | None) -> None:
        self.size += len(payload)
        self.put(keys.call(call.message_id), keys.REQUEST, write_request(call, payload, sender))

    def dispatch(self, call: Call, code: str = "", reason: str = "", by: str | None = None) -> None:
        new = call.message_id == call.task_id and call.state is State.CREATED
        self.move(call, State.DISPATCHED, code, reason, by)
        self.operations.append(Enqueue(keys.queue(call.agent, call.lane, new=new), keys.call(call.message_id)))
        if call.ttl_seconds:
            expiry = Enqueue(keys.CHORES, keys.chore("expire", call.message_id), self.now + call.ttl_seconds)
            self.operations.append(expiry)

    def requeue(self, call: Call) -> None:
        self.save(call)
        self.operations.append(Enqueue(keys.queue(call.agent, call.lane), keys.call(call.message_id)))

    # Waiting.

    def release(self, call: Call, *, waited: bool) -> None:
        """Take a call off its queue. `waited` says that it may carry the notes of a wait."""
        key = keys.call(call.message_id)
        self.operations.append(Dequeue(key))
        if waited:
            self.operations.append(Delete(key, (keys.WAITING, keys.WAKE_AFTER)))

    def suspend(self, call: Call, code: str, reason: str, *, until: float | None, children: int | None = None) -> None:
        """Leave a released call to be queued again at `until`, or once so many `children` have ended."""
        if call.state is State.SUSPENDED:
            self.save(call)
        else:
            self.move(call, State.SUSPENDED, code, reason)
        key, queue = keys.call(call.message_id), keys.queue(call.agent, call.lane)
        if until is not None:
            self.operations.append(Enqueue(queue, key, until))
        if children is not None:
            # The last child may have ended a moment ago, when there was nobody to wake.
            self.operations += Put(key, {keys.WAKE_AFTER: b"%d" % children}), _wake(key, queue)

    def review(self, call: Call, code: str, reason: str, *, alarm: str | None = None) -> None:
        """Park a released call for a person, and tell them. Calls that share an `alarm` share one notice."""
        self.move(call, State.MANUAL_REVIEW, code, reason)
        task = call.task_id
        self.operations += Index(keys.REVIEW, call.message_id), Index(keys.tasks_in(State.MANUAL_REVIEW), task)
        self.operations += [Add(keys.call(task), {keys.IN_REVIEW: 1})]
        self.operations += counters.count(call, self.now, counters.of_review(call))
        self.change.topics.append(task)
        asker = call.caller if call.agent == PERSON else None
        self.notify("question" if asker else "review", asker or call.agent, reason, task, call.message_id, alarm)

    def expire(self, call: Call) -> None:
        reason = f"not started within ttl_seconds = {call.ttl_seconds:g}"
        if call.drop_on_expiry:
            self.abort(call, State.FAILED, "expired", reason)
        else:
            self.review(call, "expired", reason)

    # Ending.

    def complete(self, call: Call, result: bytes, by: str | None = None) -> None:
        call.successor = None
        self._close(call, result, by)
        self.answer(call, Outcome(State.COMPLETED, call.message_id, call.agent, self.now), result)

    def hand_off(
        self,
        call: Call,
        payload: bytes,
        target: Target,
        route: tuple[str, ...],
        lane: Lane | None,
        by: str | None = None,
    ) -> None:
        """Complete a call and dispatch its successor, which answers the same caller."""
        successor = self.new_call(target, lane, call)
        successor.parent_message_id, successor.caller_queue = call.parent_message_id, call.caller_queue
        successor.origin, successor.called, successor.depth = call.origin, call.called, call.depth
        successor.predecessor, successor.handoffs = call.message_id, call.handoffs + 1
        successor.route, successor.reopened = successor.route + route, call.reopened
        call.successor = successor.message_id
        self._close(call, payload, by)
        self.create(successor, payload, call.agent)
        self.dispatch(successor)

    def hand_off_again(self, call: Call, payload: bytes, ending: Ending) -> None:
        """Complete a reopened call whose successor already ran on this very payload, with what came of that."""
        self._close(call, payload, None)
        ending.outcome.at = self.now
        self.answer(call, ending.outcome, ending.result)

    def abort(
        self,
        call: Call,
        state: Literal[State.FAILED, State.CANCELLED],
        code: str,
        reason: str,
        *,
        cause: tuple[str, str] | None = None,
        by: str | None = None,
    ) -> None:
        """End a released call without a result."""
        self.move(call, state, code, reason, by)
        reason = call.history[-1].reason
        error = self._reply(call, "error", encode({"code": code, "reason": reason}))
        self.put(keys.call(call.message_id), keys.ERROR, error)
        self._count_ending(call)
        self.answer(call, Outcome(state, call.message_id, call.agent, self.now, code, reason, cause), None)
        if state is State.FAILED and not call.parent_message_id:
            message_id, agent = cause or (call.message_id, call.agent)
            self.notify("failed", agent, reason, call.task_id, message_id)

    def cancel_children(self, call: Call) -> None:
        self.operations.append(Enqueue(keys.CHORES, keys.chore("sweep", call.message_id)))

    def answer(self, call: Call, outcome: Outcome, result: bytes | None) -> None:
        """Give the caller its outcome."""
        self.put(keys.call(call.origin), keys.OUTCOME, encode(outcome))
        self._ending = call.origin, Ending(outcome, result)
        self.change.topics.append(call.origin)
        if call.parent_message_id and call.caller_queue:
            parent = keys.call(call.parent_message_id)
            self.operations += Add(parent, {keys.ENDED: 1}), _wake(parent, call.caller_queue)
            return
        task, state = call.task_id, outcome.state.value
        self.operations += Unindex(keys.OPEN_TASKS, task), Index(keys.tasks_in(state), task)
        self.operations.append(Add(keys.TOTALS, {state: 1}))
        amounts = {f"tasks:{state}": 1}
        if outcome.state is not State.CANCELLED:
            amounts[f"task:{counters.bucket(self.now - call.submitted_at)}"] = 1
        self.operations += counters.count(call, self.now, amounts)
        if self._events:
            self._events[-1] = CallEvent(self._events[-1].call, ends_task=True)

    def withdraw(self, origin: Stored, outcome: Outcome) -> None:
        """Take back what `answer` did, since the call is reopened."""
        call, state = origin.call, outcome.state.value
        self.expect(origin)
        self.operations.append(Delete(keys.call(call.message_id), (keys.OUTCOME,)))
        if call.parent_message_id:
            self.operations.append(Add(keys.call(call.parent_message_id), {keys.ENDED: -1}))
        else:
            self.operations += Unindex(keys.tasks_in(state), call.task_id), Index(keys.OPEN_TASKS, call.task_id)
            self.operations.append(Add(keys.TOTALS, {state: -1}))
            self.operations += counters.take_back(call, outcome.at, f"tasks:{state}")

    # Records.

    def move(self, call: Call, state: State, code: str = "", reason: str = "", by: str | None = None) -> None:
        last = call.history[-1]
        call.move(state, self.now, code, reason and _storable(reason)[:_REASON_LENGTH], by)
        if by:
            self._leave(call, last)
        self.save(call)
        if self._events is not None:
            self._events.append(CallEvent(snapshot(call)))

    def save(self, call: Call) -> None:
        self.put(keys.call(call.message_id), keys.CALL, encode(call))

    def put(self, key: str, field: str, value: bytes) -> None:
        last = self.operations[-1] if self.operations else None
        if type(last) is Put and last.key == key:
            last.fields[field] = value
        else:
            self.operations.append(Put(key, {field: value}))

    def note(self, call: Call, note: Note) -> None:
        """Add to what the trace shows when a call is opened."""
        self.put(keys.notes(call.message_id), self._runtime.session.new_id(), data := encode(note))
        self.size += len(data)

    def spend(self, call: Call, attempt: ModelAttempt, charge: Usage) -> None:
        """Record a model request against its call, the statistics and the task's caps."""
        call.usage += attempt.usage
        self.save(call)
        self.note(call, attempt)
        spent = {keys.TOKENS: charge.tokens, keys.COST: round((charge.cost or 0) * 1e9)}
        self.operations.append(Add(keys.call(call.task_id), spent))
        self.operations += counters.count(call, self.now, counters.of_model_attempt(attempt))
        if self._events is not None:
            self._events.append(ModelEvent(snapshot(call), attempt))

    def notify(
        self,
        kind: NoticeKind,
        agent: str,
        reason: str,
        task_id: str | None = None,
        message_id: str | None = None,
        alarm: str | None = None,
    ) -> None:
        id, reason = self._runtime.session.new_id(), _storable(reason)[:_REASON_LENGTH]
        notice = Notice(
            id=id, kind=kind, agent=agent, reason=reason, created_at=self.now, task_id=task_id, message_id=message_id
        )
        operations: list[Operation] = [Put(keys.notice(id), {"notice": encode(notice)}), Index(keys.NOTICES, id)]
        if alarm:
            operations = [When([Equals(keys.ALARMS, alarm, None)], [*operations, Put(keys.ALARMS, {alarm: b"1"})])]
        self.operations += operations
        self.change.topics.append(keys.NOTICES)

    def _close(self, call: Call, result: bytes, by: str | None) -> None:
        self.put(keys.results(call.task_id, call.agent), call.message_id, self._reply(call, "response", result))
        self.move(call, State.COMPLETED, by=by)
        self._count_ending(call)

    def _reply(self, call: Call, intent: Literal["response", "error"], payload: bytes) -> bytes:
        self.size += len(payload)
        return write_reply(call, intent, payload, self._runtime.session.new_id(), self.now)

    def _count_ending(self, call: Call) -> None:
        add, listing = counters.count(call, self.now, counters.of_ending(call))
        self.operations.append(add)
        # Listing the period, and showing that the agent makes progress, need doing only now and then.
        if self._runtime.signs_of_life.get(call.agent) != (moment := int(self.now * 10)):
            self.operations += listing, Add(keys.TOTALS, {keys.progress(call.agent): 1})
            self._sign_of_life = call.agent, moment
        if call.ttl_seconds:
            self.operations.append(Dequeue(keys.chore("expire", call.message_id)))

    def _leave(self, call: Call, left: Move) -> None:
        """Undo the bookkeeping of a state that only an operator can leave."""
        if left.state is not State.MANUAL_REVIEW and left.state not in ENDED:
            return
        call.wait_time += self.now - left.at
        call.reopened |= left.state in ENDED
        call.counted_attempts = max(1, call.attempts)
        self.operations += counters.take_back(call, left.at, left.state.value)
        if left.state is State.MANUAL_REVIEW:
            task = keys.call(call.task_id)
            none_left = When([AtMost(task, keys.IN_REVIEW, 0)], [Unindex(keys.tasks_in(left.state), call.task_id)])
            self.operations += Unindex(keys.REVIEW, call.message_id), Add(task, {keys.IN_REVIEW: -1}), none_left
        elif left.state is State.COMPLETED:
            self.operations.append(Delete(keys.results(call.task_id, call.agent), (call.message_id,)))
        else:
            self.operations.append(Delete(keys.call(call.message_id), (keys.ERROR,)))


def _wake(key: str, queue: str) -> When:
    """Queue an unloaded call if enough of its children have ended. Siblings only add, so they never contend."""
    return When(
        (Reached(key, keys.ENDED, keys.WAKE_AFTER), Equals(key, LEASE, None)),
        (Delete(key, (keys.WAKE_AFTER,)), Enqueue(queue, key)),
    )


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
