"""The rules of what is written when a call moves. Workers, clients and operators all write through here."""

from __future__ import annotations

from typing import Any, Literal

from reach_core.agents.directory import Destination
from reach_core.calls import counters, pools, task_lists
from reach_core.calls.observers import snapshot
from reach_core.calls.outgoing import REASON_LENGTH, Outgoing
from reach_core.calls.stored import Stored
from reach_core.calls.watcher import Finished, as_hint
from reach_core.config import Lane
from reach_core.protocol import keys
from reach_core.protocol.codec import storable
from reach_core.protocol.codes import Code
from reach_core.protocol.envelope import approval_of, write_reply, write_request
from reach_core.protocol.events import CallEvent, ModelEvent
from reach_core.protocol.ids import first_id_at
from reach_core.protocol.notice import NoticeKind
from reach_core.protocol.placement import Placement
from reach_core.protocol.records import PERSON, Call, ModelAttempt, Move, Outcome, encode
from reach_core.protocol.states import ENDED, State
from reach_core.protocol.usage import Usage
from reach_core.storage import (
    FORMAT,
    LEASE,
    Add,
    AtMost,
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

_HIGH_LANE_TTL = 60
_NOTICES: dict[Code, NoticeKind] = {Code.QUESTION: "question", Code.APPROVAL: "approval"}


class Commit(Outgoing):
    """One atomic change to calls, built up by these methods and then sent."""

    # What this process remembers once the commit is stored.
    _finished: tuple[str, Finished] | None = None  # a call's id and outcome, for those here who wait for it
    _progress: tuple[str, int] | None = None  # an agent, and the tenth of a second in which it ended a call

    def _applied(self) -> None:
        if self._progress:
            self._runtime.last_progress.update([self._progress])
        if self._finished:
            self._runtime.watcher.announce(*self._finished)

    # Beginning.

    def new_call(self, destination: Destination, priority: Lane | None, caller: Call | None) -> Call:
        """Make, but do not write, a task's first call or a child of `caller`."""
        id = self._runtime.connection.new_id()
        lane = priority or destination.priority or (caller.lane if caller else "normal")
        named, first = destination.named.options[lane], destination.first.options[lane]
        call = Call(
            id,
            caller.task_id if caller else id,
            caller.message_id if caller else None,
            destination.first.name,
            lane,
            self.now,
            id,
            destination.named.name,
            [Move(State.CREATED, self.now)],
            format=FORMAT,
            route=destination.route,
            ttl_seconds=named["ttl_seconds"] or first["ttl_seconds"],
            drop_on_expiry="drop" in (named["on_expiry"], first["on_expiry"]),
            max_tokens=named["max_tokens_per_task"],
            max_cost=named["max_cost_per_task"],
            needs_approval=bool(destination.named.stages and named.get("approval")),
        )
        if caller:
            call.caller_queue = keys.queue(caller.agent, caller.lane)
            call.depth = caller.depth + 1
            call.labels, call.session, call.shared_account = caller.labels, caller.session, caller.shared_account
            call.pool = caller.pool
            call.limit_spending(caller.max_tokens, caller.max_cost)
        elif lane == "high":
            call.ttl_seconds = call.ttl_seconds or _HIGH_LANE_TTL
        return call

    def start_task(self, call: Call, payload: bytes, placement: Placement) -> None:
        """Write a task's first call, and queue it unless it must wait for its time or its turn."""
        call.session, call.not_before, call.labels = placement
        call.listed_as = ""
        self.create(call, payload, None)
        self._operations += [Index(index, call.task_id) for index in task_lists.by_submission(call)]
        self._operations += pools.count_task(call, 1)
        is_due = call.not_before <= self.now
        if is_due and not call.session:
            self.dispatch(call)
            return
        self._operations += task_lists.follow(call)
        self.save(call)
        if call.session:
            self._operations.append(Add(keys.session(call.session), {keys.TASKS: 1}))
            self._join_line(call.session, call.place_in_line)
        if not is_due:
            self.enqueue(keys.JOBS, keys.job("start", call.task_id), call.not_before)

    def spawn(self, maker: Call, destination: Destination, payload: bytes, lane: Lane | None, place: Placement) -> Call:
        """Write a task that shares its maker's account."""
        call = self.new_call(destination, lane or destination.priority or maker.lane, None)
        call.spawned_by, call.shared_account, call.pool = maker.message_id, maker.account, maker.pool
        call.limit_spending(maker.max_tokens, maker.max_cost)
        self._operations.append(Add(keys.call(maker.account), {keys.SHARERS: 1}))
        self.start_task(call, payload, place)
        return call

    def start_child(self, caller: Call, destination: Destination, payload: bytes, lane: Lane | None) -> Call:
        child = self.new_call(destination, lane, caller)
        self.create(child, payload, caller.agent)
        self.dispatch(child)
        return child

    def ask(self, asker: Call, question: bytes, answer_schema: dict[str, Any]) -> Call:
        """Write a question. It is a child that starts in review, so each has its own id and its own answer."""
        id, history = self._runtime.connection.new_id(), [Move(State.CREATED, self.now)]
        child = Call(id, asker.task_id, asker.message_id, PERSON, asker.lane, self.now, id, PERSON, history)
        child.caller_queue, child.depth = keys.queue(asker.agent, asker.lane), asker.depth + 1
        child.format, child.answer_schema, child.shared_account = FORMAT, answer_schema, asker.shared_account
        self.create(child, question, asker.agent)
        self.review(child, Code.QUESTION, f"{asker.agent} has a question")
        return child

    def limit_calls(self, account: str, limit: int) -> None:
        """Have the commit refused unless the account has room for one more call."""
        # The counter leaves out the task's first call, and the one about to be added.
        self.change.guards.append(AtMost(keys.call(account), keys.CALLS, limit - 2))

    def reserve_key(self, call: Call, key: str, payload_digest: bytes) -> None:
        """Have the commit refused if the agent already has a task with this key."""
        call.key, record = key, keys.submission(call.called, key)
        self.change.guards.append(Equals(record, "task", None))
        self._operations.append(Put(record, {"task": call.task_id.encode(), "payload": payload_digest}))

    def create(self, call: Call, payload: bytes, sender: str | None) -> None:
        """Write a new call's request, and list it. It must still be dispatched, or sent to review."""
        self.put_request(call, payload, sender)
        id, operations = call.message_id, self._operations
        operations.append(Index(keys.MESSAGES, id))
        if id != call.task_id:
            operations += Index(keys.calls_of(call.task_id), id), Add(keys.call(call.task_id), {keys.CALLS: 1})
        if call.spawned_by or (call.shared_account and id != call.task_id):
            operations.append(Add(keys.call(call.account), {keys.CALLS: 1, keys.SHARED_CALLS: 1}))

    def put_request(self, call: Call, payload: bytes, sender: str | None) -> None:
        self.put(keys.call(call.message_id), keys.REQUEST, write_request(call, payload, sender))

    def dispatch(self, call: Call, code: str = "", reason: str = "", by: str | None = None) -> None:
        """Queue a call for a worker, and start its TTL. New tasks have queues of their own."""
        new = call.message_id == call.task_id and call.state is State.CREATED
        self.move(call, State.DISPATCHED, code, reason, by)
        self._queue_call(call, keys.queue(call.agent, call.lane, new=new))
        if call.ttl_seconds:
            expiry = Enqueue(keys.JOBS, keys.job("expire", call.message_id), self.now + call.ttl_seconds)
            self._operations.append(expiry)

    def requeue(self, call: Call) -> None:
        """Queue a call that is already `dispatched`."""
        self.save(call)
        self._queue_call(call, keys.queue(call.agent, call.lane))

    def _queue_call(self, call: Call, queue: str) -> None:
        operation: Operation = Enqueue(queue, keys.call(call.message_id))
        if call.session and (call.edition or call.reopened):  # a task that is reopened waits for another turn
            operation = When([Equals(keys.session(call.session), keys.TURN, call.task_id.encode())], [operation])
        self._operations.append(operation)

    def _join_line(self, session: str, place: str) -> None:
        self._operations.append(Index(keys.line(keys.session(session)), place))
        self.enqueue(keys.JOBS, keys.job("turn", keys.session(session)))

    # Waiting.

    def take(self, stored: Stored) -> Call:
        """Expect a call, and take it from its queue or from the worker that holds it, who hears of that."""
        self.expect(stored)
        self.release(stored.call, waited=True)
        self.change.topics.append(keys.call(stored.call.message_id))
        return stored.call

    def release(self, call: Call, *, waited: bool) -> None:
        """Take a call off its queue, which ends any claim on it. `waited`: its record may hold a wait's fields."""
        key = keys.call(call.message_id)
        self._operations.append(Dequeue(key))
        if waited:
            self._operations.append(Delete(key, keys.WAIT_FIELDS))
        if call.in_flight:
            self._count_cut_off_requests(call)

    def show_wait(self, call: Call, code: Code, reason: str) -> None:
        """Let readers see what a call that is still in its worker's memory waits for."""
        self.put(keys.call(call.message_id), keys.WAITING, encode(Move(State.SUSPENDED, self.now, code, reason)))

    def suspend(self, call: Call, code: Code, reason: str, *, until: float | None, children: int | None = None) -> None:
        """Leave a released call to be queued again at `until`, or once so many `children` have ended."""
        if call.state is State.SUSPENDED:
            self._operations += task_lists.follow(call)
            self.save(call)
        else:
            self.move(call, State.SUSPENDED, code, reason)
        key, queue = keys.call(call.message_id), keys.queue(call.agent, call.lane)
        if until is not None:
            self._operations.append(Enqueue(queue, key, until))
        if children is not None:
            # The last child may have ended a moment ago, when there was nobody to wake.
            self._operations += Put(key, {keys.WAKE_AFTER: b"%d" % children}), _wake(key, queue)

    def resume(self, call: Call) -> None:
        """A suspended call cannot fail or go to review directly, so call this first."""
        if call.state is State.SUSPENDED:
            call.move(State.PROCESSING, self.now)

    def reload_later(self, call: Call) -> None:
        """List a suspended call for `reload`, since unloading it has stopped tasks or timers of its own."""
        self.put(keys.call(call.message_id), keys.RELOAD, keys.queue(call.agent, call.lane).encode())
        self._operations.append(Index(keys.TO_RELOAD, call.message_id))

    def reload(self, message_id: str, queue: bytes | None) -> None:
        """Take a call off that list, and queue it unless something else has woken it meanwhile."""
        key = keys.call(message_id)
        still_unloaded = Equals(key, keys.RELOAD, queue), Equals(key, LEASE, None)
        if queue:
            self._operations.append(When(still_unloaded, (Delete(key, (keys.RELOAD,)), Enqueue(queue.decode(), key))))
        self._operations.append(When([Equals(key, keys.RELOAD, None)], [Unindex(keys.TO_RELOAD, message_id)]))

    def cut_off(self, call: Call, code: Code, reason: str) -> None:
        """Queue a released call whose run was stopped from outside, unless running it again could repeat its work."""
        if not call.is_under_way:
            self.suspend(call, code, reason, until=0)
            return
        self.resume(call)
        reason = f"{reason} while it ran, and it is not repeatable. Check what it has done: a retry starts it again"
        self.review(call, Code.INTERRUPTED, reason)

    def review(self, call: Call, code: Code, reason: str, *, alarm: str | None = None) -> None:
        """Park a released call for a person, and tell them. Calls that share an `alarm` share one notice."""
        self.move(call, State.MANUAL_REVIEW, code, reason)
        task = call.task_id
        self._operations += Index(keys.REVIEW, call.message_id), Index(keys.tasks_in(State.MANUAL_REVIEW), task)
        self._operations += [Add(keys.call(task), {keys.IN_REVIEW: 1})]
        self._operations += counters.count(call, self.now, counters.of_review(call))
        self.change.topics.append(task)
        asker = call.caller if call.agent == PERSON else None
        if code is Code.EXHAUSTED:
            alarm = pools.failure_alarm(call)
        self.notify(_NOTICES.get(code, "review"), asker or call.agent, reason, task, call.message_id, alarm)
        event = {"agent": asker or call.agent, "code": code, "reason": call.history[-1].reason}
        self.publish(call, "review", encode(event))

    def await_approval(self, call: Call) -> None:
        """Park a released call until a person approves it."""
        self.resume(call)
        self.review(call, Code.APPROVAL, f"{call.called if call.needs_approval else call.agent} needs approval")

    def expire(self, call: Call) -> None:
        reason = f"not started within ttl_seconds = {call.ttl_seconds:g}"
        if call.drop_on_expiry:
            self.abort(call, State.FAILED, Code.EXPIRED, reason)
        else:
            self.review(call, Code.EXPIRED, reason)

    # Ending.

    def complete(self, call: Call, result: bytes, by: str | None = None) -> None:
        call.successor = None
        self._store_result(call, result, by)
        self.answer(call, Outcome(State.COMPLETED, call.message_id, call.agent, self.now), result)

    def hand_off(
        self,
        call: Call,
        payload: bytes,
        destination: Destination,
        route: tuple[str, ...],
        lane: Lane | None,
        by: str | None = None,
    ) -> None:
        """Complete a call and dispatch its successor, which answers the same caller."""
        successor = self.new_call(destination, lane, call)
        successor.parent_message_id, successor.caller_queue = call.parent_message_id, call.caller_queue
        successor.origin, successor.called, successor.depth = call.origin, call.called, call.depth
        successor.predecessor, successor.handoffs = call.message_id, call.handoffs + 1
        successor.route, successor.reopened = successor.route + route, call.reopened or call.state in ENDED
        if call.needs_approval and call.route:  # the approval covers what the stages pass on, and no operator's value
            successor.needs_approval, successor.approved = True, "" if by else approval_of(payload)
        call.successor = successor.message_id
        self._store_result(call, payload, by)
        successor.listed_as, successor.is_awaited = call.listed_as, call.is_awaited
        self.create(successor, payload, call.agent)
        self.dispatch(successor)

    def hand_off_again(self, call: Call, payload: bytes, earlier: Finished) -> None:
        """Complete a reopened call whose successor already ran on this very payload, with what came of that."""
        self._store_result(call, payload, None)
        earlier.outcome.at = self.now
        self.answer(call, earlier.outcome, earlier.result)

    def abort(
        self,
        call: Call,
        state: Literal[State.FAILED, State.CANCELLED],
        code: Code,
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
            self.notify("failed", agent, reason, call.task_id, message_id, pools.failure_alarm(call))

    def cancel_children(self, call: Call) -> None:
        """Leave a job that cancels them. It is stored with the call's end, so no crash can lose it."""
        self._operations.append(Enqueue(keys.JOBS, keys.job("sweep", call.message_id)))

    def answer(self, call: Call, outcome: Outcome, result: bytes | None) -> None:
        """Give the caller its outcome."""
        self.put(keys.call(call.origin), keys.OUTCOME, encode(outcome))
        self._finished = call.origin, Finished(outcome, result)
        self.change.topics.append(call.origin)
        if call.is_awaited and len(result or b"") <= self._runtime.store.hint_bytes:
            self.change.topics.append(as_hint(*self._finished))
        if call.parent_message_id and call.caller_queue:
            parent = keys.call(call.parent_message_id)
            self._operations += Add(parent, {keys.ENDED: 1}), _wake(parent, call.caller_queue)
            return
        task, state = call.task_id, outcome.state.value
        self._operations += task_lists.move(call, state)
        self._operations += Add(keys.TOTALS, {state: 1}), *pools.keep_outcome(call, outcome, result)
        # There is no guard for "this field exists", but a counter compared with itself holds just if it does.
        has_used_signals = Reached(keys.call(task), keys.UNREAD, keys.UNREAD)
        self._operations.append(When([has_used_signals], [Enqueue(keys.JOBS, keys.job("unread", task))]))
        if call.session:
            self.enqueue(keys.JOBS, keys.job("turn", keys.session(call.session)))
        amounts = {f"tasks:{state}": 1}
        if outcome.state is not State.CANCELLED:
            amounts[f"task:{counters.bucket(self.now - call.submitted_at)}"] = 1
        self._operations += counters.count(call, self.now, amounts)
        if self._events:
            self._events[-1] = CallEvent(self._events[-1].call, ends_task=True)

    def take_back_answer(self, origin: Stored, outcome: Outcome) -> None:
        """Undo what `answer` did, since the call is reopened."""
        call, state = origin.call, outcome.state.value
        self.expect(origin)
        self._operations.append(Delete(keys.call(call.message_id), (keys.OUTCOME,)))
        if call.parent_message_id:
            self._operations.append(Add(keys.call(call.parent_message_id), {keys.ENDED: -1}))
        else:
            self._operations.append(Unindex(keys.tasks_in(state), call.task_id))
            self._operations += Add(keys.TOTALS, {state: -1}), *pools.take_back_outcome(call, outcome)
            self._operations += counters.take_back(call, outcome.at, f"tasks:{state}")
            if call.session:
                self._join_line(call.session, f"{first_id_at(self.now)}:{call.task_id}")

    # Records.

    def move(self, call: Call, state: State, code: str = "", reason: str = "", by: str | None = None) -> None:
        """Change a call's state and save it. `by` names the operator, if the engine is not the one who moves it."""
        last = call.history[-1]
        call.move(state, self.now, code, reason and storable(reason)[:REASON_LENGTH], by)
        if by:
            self._leave(call, last)
        self._operations += task_lists.follow(call)
        self.save(call)
        if self._events is not None:
            self._events.append(CallEvent(snapshot(call)))

    def save(self, call: Call) -> None:
        self.put(keys.call(call.message_id), keys.CALL, encode(call))

    def spend(self, call: Call, attempt: ModelAttempt, charge: Usage) -> None:
        """Record a model request against its call, the statistics and the task's caps."""
        call.usage += attempt.usage
        self.save(call)
        self.note(call, attempt.as_stored())
        spent = {keys.TOKENS: charge.tokens, keys.COST: round((charge.cost or 0) * 1e9)}
        for account in call.accounts:
            self._operations.append(Add(keys.call(account.id), spent))
            if attempt.outcome == "recorded":
                self.put(keys.call(account.id), keys.STEPS_SPEND, b"1")
                if charge.cost is None:
                    self.put(keys.call(account.id), keys.UNPRICED, b"1")
        self._operations += counters.count(call, self.now, counters.of_model_attempt(attempt))
        if self._events is not None:
            self._events.append(ModelEvent(snapshot(call), attempt))

    def _count_cut_off_requests(self, call: Call) -> None:
        """Nobody will record the replies to these requests, but the provider may charge for them."""
        in_flight, call.in_flight = call.in_flight or {}, None
        for model, lost in in_flight.items():
            attempt = ModelAttempt(model=model, started_at=self.now, outcome="error", usage=Usage.unknown())
            attempt.error, attempt.error_type = "cut off before its reply was recorded", "cancelled"
            self.spend(call, attempt, Usage(input_tokens=lost.tokens, cost=lost.cost))
            for _ in range(lost.requests - 1):  # the first carries the charge for all
                self.spend(call, attempt, Usage())

    def _store_result(self, call: Call, result: bytes, by: str | None) -> None:
        self.put(keys.results(call.task_id, call.agent), call.message_id, self._reply(call, "response", result))
        self.move(call, State.COMPLETED, by=by)
        self._count_ending(call)

    def _reply(self, call: Call, intent: Literal["response", "error"], payload: bytes) -> bytes:
        return write_reply(call, intent, payload, self._runtime.connection.new_id(), self.now)

    def _count_ending(self, call: Call) -> None:
        add, listing = counters.count(call, self.now, counters.of_ending(call))
        self._operations.append(add)
        # Listing the minute, and showing that the agent makes progress, are done at most ten times a second.
        last_progress, moment = self._runtime.last_progress, int(self.now * 10)
        if last_progress.get(call.agent) != moment:
            self._operations += listing, Add(keys.TOTALS, {keys.progress(call.agent): 1})
            self._progress = call.agent, moment
        if call.ttl_seconds:
            self._operations.append(Dequeue(keys.job("expire", call.message_id)))

    def _leave(self, call: Call, left: Move) -> None:
        """Undo the bookkeeping of a state that only an operator can leave."""
        if left.state is not State.MANUAL_REVIEW and left.state not in ENDED:
            return
        call.wait_time += self.now - left.at
        if left.state in ENDED:
            call.reopened, call.listed_as, call.is_awaited = True, "", False
        call.counted_attempts = max(1, call.attempts)
        self._operations += counters.take_back(call, left.at, left.state.value)
        if left.code == Code.APPROVAL:
            self._operations += counters.take_back(call, left.at, counters.AWAITING_APPROVAL)
        if left.state is State.MANUAL_REVIEW:
            task = keys.call(call.task_id)
            none_left = When([AtMost(task, keys.IN_REVIEW, 0)], [Unindex(keys.tasks_in(left.state), call.task_id)])
            self._operations += Unindex(keys.REVIEW, call.message_id), Add(task, {keys.IN_REVIEW: -1}), none_left
        elif left.state is State.COMPLETED:
            self._operations.append(Delete(keys.results(call.task_id, call.agent), (call.message_id,)))
        else:
            self._operations.append(Delete(keys.call(call.message_id), (keys.ERROR,)))


def _wake(key: str, queue: str) -> When:
    """Queue a parent if it is unloaded, and as many of its children have ended as it waits for."""
    return When(
        (Reached(key, keys.ENDED, keys.WAKE_AFTER), Equals(key, LEASE, None)),
        (Delete(key, (keys.WAKE_AFTER,)), Enqueue(queue, key)),
    )
