"""An effect: anything that an agent awaits from `ctx`, and that a replay must get back the same.

Steps, children, sleeps and model answers are all written on this class, and so are a plugin's effects.
"""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token
from functools import partial
from types import TracebackType
from typing import Any, Generic, NoReturn, Self, TypeVar

from reach_core.calls.background import resolve
from reach_core.calls.commit import Commit
from reach_core.calls.connection import Verdict
from reach_core.calls.observers import snapshot
from reach_core.calls.spending import read_spending
from reach_core.config import AgentOptions
from reach_core.errors import InvalidPayload, UsageError
from reach_core.protocol import exceptions, keys
from reach_core.protocol.codec import ANY, Codec, storable
from reach_core.protocol.codes import Code
from reach_core.protocol.events import ToolEvent, ToolUse
from reach_core.protocol.journal import Entry
from reach_core.protocol.placement import check_key
from reach_core.protocol.records import Call, ModelAttempt, Remark
from reach_core.protocol.stream import StreamKind
from reach_core.protocol.usage import Usage
from reach_core.run.branches import current_branch, current_effect
from reach_core.run.kinds import CHILD, STEP, EffectKind
from reach_core.run.redo import forget_what_is_redone, reset
from reach_core.run.run import Run
from reach_core.run.slots import Wait
from reach_core.run.ticket import Ticket
from reach_core.storage import Change

_USES_AFTER_STOP = 100
_T = TypeVar("_T")
_Value = TypeVar("_Value")
_on_entered: ContextVar[Callable[[Effect[Any]], None] | None] = ContextVar("reach_on_entered", default=None)


@contextmanager
def watch_effects(on_entered: Callable[[Effect[Any]], None]) -> Iterator[None]:
    """Be handed each effect that starts in this block, such as a step or a child, to keep `state` of your own in it."""
    token = _on_entered.set(on_entered)
    try:
        yield
    finally:
        _on_entered.reset(token)


class Effect(Generic[_Value]):
    """Use it with `async with`.

    Entering finds the effect's journal entry, or makes a new one, and waits until the effect may start. If an earlier
    run recorded an exception, entering raises it again. Leaving records any exception, and waits until it is this
    effect's turn to be delivered to the agent.
    """

    def __init__(
        self,
        run: Run,
        kind: EffectKind,
        target: str,
        inputs: dict[str, str],
        *,
        key: str | None = None,
        codec: Codec = ANY,
        format_1_identity: Callable[[], tuple[str | None, str]] | None = None,
    ) -> None:
        if (outer := current_effect.get()) is STEP:
            raise UsageError("a step is recorded as a whole, so it cannot use ctx to call, wait or record more steps")
        if asyncio.get_running_loop() is not run.loop:
            raise UsageError("ctx belongs to the worker's event loop: from a thread, use ctx.block_on(...)")
        branch = current_branch.get()
        if branch and (branch.tree is run.tree or run.is_stopped):
            branch.note_use_of_context()
        else:  # the main branch, or a task that was made outside the call
            branch = run.tree.main
        id, edition = run.replay.journal.new_id(), run.call.edition
        entry = Entry(id, target, branch.path, kind.name, inputs, check_key(key), edition, kind.if_unmatched)
        self.ticket = Ticket(
            kind,
            branch,
            asked=entry,
            entry=entry,
            format_1_identity=format_1_identity,
            is_inner=outer is not None,
            handling=sys.exception() or branch.handling,
        )
        self._run = run
        self._codec = codec
        self._token: Token[EffectKind | None] | None = None
        self._value: Any = None

    # What is recorded.

    @property
    def call(self) -> Call:
        """The call that this runs in. Only read it."""
        return self._run.call

    @property
    def options(self) -> AgentOptions:
        return self._run.options

    @property
    def id(self) -> str:
        """The id of its entry, the same on every replay."""
        return self.ticket.entry.id

    @property
    def asked(self) -> Entry:
        """Its kind, target, key and inputs, in the form of a journal's entry. Only read it."""
        return self.ticket.asked

    @property
    def is_new(self) -> bool:
        """Whether no earlier run has recorded it."""
        return self.ticket.is_new

    @property
    def child(self) -> str | None:
        """The message id of its child, if it is a call that has made one."""
        return self.ticket.entry.child

    @property
    def has_value(self) -> bool:
        return self.ticket.entry.value is not None

    @property
    def value(self) -> _Value:
        """The value as it comes back from the journal, so the first run sees just what a replay will."""
        value: _Value = self._value
        return value

    @property
    def state(self) -> dict[str, Any]:
        """Plain JSON to go on from after a restart. It is stored by `save`."""
        return self.ticket.entry.state

    def set_value(self, value: _Value) -> None:
        """Give the effect its value. It is stored by `save`."""
        what = f"the result of {self.ticket.entry.target}"
        data = self._codec.encode(value, what, self._run.runtime.config.limits)
        self._value, self.ticket.entry.value = self._codec.decode(data, what), data.decode()

    def clear_value(self) -> None:
        self._value = self.ticket.entry.value = None

    def adopt(self, recorded: Entry) -> None:
        """For an interceptor: go on from an entry of another call, as a replay would. Raises its exception."""
        entry = self.ticket.entry
        entry.until, entry.state = recorded.until, recorded.state | entry.state
        if recorded.error:
            raise exceptions.from_record(recorded.error)
        if recorded.value is not None:
            self._value, entry.value = self._codec.decode(recorded.value, "it"), recorded.value
        self.save_soon()

    async def save(
        self,
        *,
        note: str | None = None,
        request: ModelAttempt | None = None,
        charge: Usage | None = None,
        clear_alarm: str | None = None,
    ) -> None:
        """Store the value and the state, in one commit with these.

        `note` is text for the trace. `request` is a model request for the trace and the statistics, and its usage
        counts against the task's caps, unless `charge` says otherwise.
        """
        commit = self.commit()
        if note is not None:
            commit.note(self.call, Remark(at=commit.now, target=self.ticket.entry.target, text=storable(note)))
        if request:
            commit.spend(self.call, request, charge or request.usage)
        if clear_alarm:  # a request that was sent before the alarm does not show that its cause has gone
            commit.clear_alarm(clear_alarm, set_before=request.started_at if request else commit.now)
        await self.store(commit)

    def save_soon(self) -> None:
        """Store the value and the state without waiting. They are stored before anything that the call does later."""
        self.send(self.commit())

    async def apply(self, change: Change) -> bool:
        """Apply a change to a plugin's records, only while the call is this run's. Says whether its guards held."""
        writer, verdict = self._run.writer, self._run.loop.create_future()
        if writer.usage_to_store:  # in a commit of its own, since the next one may be refused
            writer.send(writer.commit())
        commit = writer.commit()
        commit.change.guards += change.guards
        commit.change.operations += change.operations
        writer.send(commit, partial(resolve, verdict))
        return await verdict is None

    def go_on(self) -> None:
        """Call this after the block, and a retry keeps this result and all that the agent has had up to now."""
        self.ticket.started_at = self._run.tree.tick()
        self._run.replay.retry_candidates.acted(self.ticket)

    def publish(self, kind: StreamKind, data: object) -> None:
        """Add an event to the task's stream. It is stored before anything that the call stores later."""
        self._run.writer.check_room_for_event()
        self._run.writer.publish(kind, ANY.encode(data, "an event", self._run.runtime.config.limits), source=self.id)

    # For effects that ask models.

    @property
    def are_tools_observed(self) -> bool:
        return self._run.runtime.observers.watching_tools

    def report_tool(self, use: ToolUse) -> None:
        """As `save_soon`, and once that is stored, tell the observers that a tool has ended."""
        commit = self.commit()
        commit.tell(ToolEvent(snapshot(self.call), use))
        self.send(commit)

    async def begin_request(self, charge: Usage) -> None:
        """Store that a request is about to be sent. If the run stops first, it counts as unmeasured, at this charge."""
        commit = self.commit()
        self.call.count_in_flight(self.options.model, 1, charge)
        commit.save(self.call)
        await self._run.writer.store(commit)

    def end_request(self, charge: Usage) -> None:
        """Undo `begin_request`. Save the request next, with no `await` in between."""
        self.call.count_in_flight(self.options.model, -1, charge)

    def save_later(self, request: ModelAttempt, *, charge: Usage | None = None) -> None:
        """Store a model request without waiting, where there is no time to `save`."""
        commit = self.commit()
        commit.spend(self.call, request, charge or request.usage)
        self._run.writer.send(commit)

    def count_model_time(self, seconds: float, *, excused: bool = False) -> None:
        """A request of this length has just ended. If `excused`, it does not count against the call's `timeout`."""
        self._run.times.count_model_time(seconds, excused=excused)

    def count_attempt(self) -> None:
        """The effect tries again by itself, which the call's `attempts` should show."""
        self.call.attempts += 1

    async def stop_if_overspent(self) -> None:
        """Send the call to review if its task has reached a cap. A step stops only if steps have recorded usage."""
        call, writer = self.call, self._run.writer
        if not call.is_capped:
            return
        if writer.usage_to_store:
            writer.send(writer.commit())
        for account in call.capped_accounts:
            spending = await read_spending(self._run.runtime.connection, account.id)
            if (reason := spending.overspent(account)) and (spending.steps_spend or self.ticket.kind is not STEP):
                await self.review(reason, code=Code.BUDGET, alarm=keys.budget_alarm(account.id))

    # Working and waiting.

    def working(self) -> _Working:
        """Put real work, and its `save`, in `async with effect.working()`.

        The call then holds a slot, its `timeout` runs, and an attempt that fails meanwhile lets the work finish.
        """
        return _Working(self, self._run)

    async def wait(self, future: asyncio.Future[_T], label: str, *, code: Code | None = None) -> _T:
        """Await the future without a slot. If the call is unloaded meanwhile, it is replayed half a minute later."""
        return await self._run.slot.wait(future, Wait(code or self.ticket.kind.wait, label))

    async def sleep_until(self, time: float, label: str, *, code: Code | None = None) -> None:
        """Wait without a slot, until that many seconds since the epoch on the store's clock."""
        clock = self._run.runtime.connection.clock
        if time > clock.now():
            await self._run.slot.wait(clock.timer(time), Wait(code or self.ticket.kind.wait, label, time))

    async def review(self, reason: str, *, code: Code = Code.PLUGIN, alarm: str | None = None) -> NoReturn:
        """Send the call to review. Calls that share an `alarm` share one notice, until a `save` clears it."""
        self._run.end_work(self.ticket)
        self._run.give_up(code, reason, alarm=alarm)
        await until_stopped(self._run)

    async def mismatch(self, problem: str) -> None:
        """Today's code cannot use the recorded result. Returns if it may be made anew; else a person decides."""
        standstill, entry = self._run.standstill, self.ticket.entry
        if standstill and not standstill.may_redo(self.ticket):
            reason = f"After a restart, what was recorded for {entry.target} no longer fits: {problem}."
            await self.review(f"{reason} A retry runs {entry.target} again.", code=Code.REPLAY)
        reset(entry)

    # For the effects of the kernel.

    def commit(self) -> Commit:
        """Begin a commit that will hold the entry."""
        return self._run.writer.commit()

    def send(self, commit: Commit, on_verdict: Callable[[Any], None] | None = None) -> None:
        """Add the entry and the order so far to the commit, and send it without waiting."""
        self._run.replay.journal.write(commit, [self.ticket.entry])
        self.ticket.is_stored = True
        self._run.writer.send(commit, on_verdict)

    async def store(self, commit: Commit) -> None:
        """As `send`, and go on only once the commit is stored."""
        replay = self._run.replay
        choices = replay.choices
        replay.journal.write(commit, [self.ticket.entry])
        self.ticket.is_stored = True
        await self._run.writer.store(commit)
        replay.choices_stored = max(choices, replay.choices_stored)

    async def try_to_store(self, commit: Commit) -> bool:
        """As `store`, for a commit with guards of its own. The effect has its value only if they held."""
        replay, entry = self._run.replay, self.ticket.entry
        value, stored = entry.value, self._run.loop.create_future()

        def on_verdict(verdict: Verdict) -> None:
            if verdict is not None:
                replay.order.changed()  # the refused commit also held the latest events
            elif not self.ticket.is_given_back:
                entry.value = value
            resolve(stored, verdict)

        self.send(commit, on_verdict)
        entry.value = None  # until the verdict, no other commit may store it
        return await stored is None

    async def __aenter__(self) -> Self:
        if self._run.is_stopped:
            await refuse_after_stop(self._run)
        ticket, replay = self.ticket, self._run.replay
        replay.tree.block(ticket.branch)
        if ticket.kind is not CHILD:  # no code runs inside a wait for a child, so a large fan-out can skip this
            self._token = current_effect.set(ticket.kind)
        try:
            if not replay.try_start(ticket):
                await replay.defer(ticket)
            if not ticket.is_new:
                await self._take_up_entry()
            if on_entered := _on_entered.get():
                on_entered(self)
            if (interceptor := self._run.runtime.interceptor) and not self.has_value:
                await interceptor.before_effect(self)
        except BaseException as error:
            await self.__aexit__(type(error), error, None)
            raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, GeneratorExit):
            return  # the task is being destroyed, and can await nothing
        ticket, replay = self.ticket, self._run.replay
        try:
            if isinstance(error, asyncio.CancelledError):
                replay.abandon(ticket, error)
                return
            if error is not None:
                ticket.error = error
                if not ticket.entry.error:
                    ticket.entry.error = exceptions.to_record(error)
                    await self.save()
            if not replay.deliver_at_once(ticket):
                await replay.wait_for_delivery(ticket)
        except asyncio.CancelledError as cancellation:
            replay.abandon(ticket, cancellation)
            raise
        finally:
            replay.tree.unblock(ticket.branch)
            if self._token:
                current_effect.reset(self._token)

    async def _take_up_entry(self) -> None:
        """Go on from what an earlier run recorded, less what a failed attempt or an operator wants done again."""
        ticket, entry, call = self.ticket, self.ticket.entry, self.call
        must_write = bool(entry.redo) or not ticket.is_stored
        finished = self._run.replay.journal.finished_children.get(entry.child or "")
        forget_what_is_redone(entry, ticket.kind, call, finished)
        if entry.edition < max(call.retried_in, call.changed_in):
            entry.edition, must_write = call.edition, True  # so that one operator's action redoes it only once
        if must_write:
            entry.redo = ""
            self.send(self.commit())
        if entry.error:
            raise exceptions.from_record(entry.error)
        if entry.value is not None:
            try:
                self._value = self._codec.decode(entry.value, "it")
            except InvalidPayload as error:
                await self.mismatch(str(error))


class _Working:
    """What `Effect.working` returns."""

    def __init__(self, effect: Effect[Any], run: Run) -> None:
        self._effect = effect
        self._run = run

    async def __aenter__(self) -> None:
        run, ticket, replay = self._run, self._effect.ticket, self._run.replay
        run.begin_work(ticket)
        try:
            if ticket.kind.has_consequences and replay.could_go_another_way(ticket):
                # Store the way that the agent took. Or, after a crash during the work, a replay might take another.
                await self._effect.save()
            if not run.slot.running_since:
                await run.slot.get_slot()
        except BaseException:
            run.end_work(ticket)
            raise
        if replay.is_closed or ticket.is_abandoned:
            run.end_work(ticket)
            raise asyncio.CancelledError

    async def __aexit__(self, *_: object) -> None:
        self._run.end_work(self._effect.ticket)


async def refuse_after_stop(run: Run) -> NoReturn:
    """Code that swallows cancellation in a loop would spin for ever, so in the end it is left waiting instead."""
    run.uses_after_stop += 1
    if run.uses_after_stop > _USES_AFTER_STOP:
        await run.loop.create_future()
    raise asyncio.CancelledError


async def until_stopped(run: Run) -> NoReturn:
    """The attempt is over: wait for the cancellation that comes when the run stops."""
    if not run.is_stopped:
        await run.loop.create_future()
    raise asyncio.CancelledError
