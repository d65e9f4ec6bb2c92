"""One claim on one call: from the start of the agent's function to the commit that lets the call go.

Whatever ends the run (a result, an exception, a timeout, unloading, a lost lease) does so through `_stop`, once and
without awaiting, so an agent that ignores cancellation cannot hold up its call or write anything afterwards.
"""

from __future__ import annotations

import asyncio
import inspect
from collections import Counter
from contextvars import Context as Variables
from functools import cached_property, partial
from time import monotonic
from typing import TYPE_CHECKING, Any, NoReturn

from structlog.contextvars import bind_contextvars

from reach_core.agents.agent import Handoff
from reach_core.engine.activity import Activity, Stopwatch, Wait
from reach_core.engine.commit import Commit, Settled
from reach_core.engine.context import Context, running_context
from reach_core.engine.handoff import pass_on
from reach_core.engine.journal import Journal
from reach_core.engine.retries import backoff, format_traceback, is_bug, summarise
from reach_core.engine.session import resolve
from reach_core.engine.stored import waiting_note
from reach_core.errors import CallFailed, Failure, InvalidPayload, LimitExceeded
from reach_core.protocol import keys
from reach_core.protocol.envelope import PROTOCOL_VERSION, read_envelope
from reach_core.protocol.records import Call, Entry, ModelAttempt, Traceback, encode
from reach_core.protocol.states import State
from reach_core.storage import LEASE, Claim, Delete

if TYPE_CHECKING:
    from reach_core.engine.service import Service
    from reach_core.engine.worker import Worker

ALONE_AFTER = 2
"""A call whose worker has died this often runs alone, to learn whether it is the cause."""
_SHOW_AFTER = 0.2


class Run:
    def __init__(self, worker: Worker, service: Service, claim: Claim, call: Call) -> None:
        self.worker = worker
        self.runtime = worker.runtime
        self.service = service
        self.call = call
        self.key = claim.key
        self.token = claim.record[LEASE]
        self.options = options = service.options[call.lane]
        self.started = monotonic()
        self.pins = 0 if service.agent.is_async else 1
        """While there are any, the call is not unloaded. A thread cannot be stopped, so it is one for good."""
        self.deadlines: dict[str, float] = {}
        self.recorded: list[ModelAttempt] = []
        self.excused = 0.0
        """Time spent on a model that did not answer. Like the store's outages, it does not count against `timeout`."""
        self._earlier_outages = self.runtime.session.outage_time
        self.model_clock = Stopwatch()
        self._request = claim.record[keys.REQUEST]
        self._replays = call.state is not State.DISPATCHED or call.edition > 0
        self._noted = keys.WAKE_AFTER in claim.record
        self.shown: str | None = None
        """What the store says that the call waits for."""
        self._verdict: tuple[str, str, str | None] | None = None
        self._redeployed = call.state is State.SUSPENDED and call.version not in ("", service.versions[call.lane])
        call.version = service.versions[call.lane]
        call.limit_spending(options.max_tokens_per_task, options.max_cost_per_task)
        call.begin(self.runtime.session.now())
        self._earlier_times = call.own_time, call.model_time, call.wait_time
        self.activity = Activity(service.slots, call.lane)
        self.activity.main.task = asyncio.get_running_loop().create_task(self._main(), context=Variables())

    @cached_property
    def journal(self) -> Journal:
        return Journal(self)

    # For the context.

    def commit(self) -> Commit:
        """A commit that is refused unless this run still owns the call. It carries any usage recorded meanwhile."""
        commit = Commit(self.runtime, self.call.lane)
        commit.fence(self.key, self.token)
        while self.recorded:
            attempt = self.recorded.pop(0)
            commit.spend(self.call, attempt, attempt.usage)
        return commit

    def write(self, commit: Commit, entry: Entry | None = None, then: Settled | None = None) -> None:
        """Send a commit of a run that goes on. `then` hears of every outcome but a lost lease, which ends the run."""

        def settled(outcome: int | Exception | None) -> None:
            self.pins -= 1
            if outcome == 0:
                self.drop()
            elif then:
                then(outcome)

        if self.activity.ended:
            return
        if entry:
            commit.put(keys.journal(self.call.message_id), entry.id, data := encode(entry))
            commit.size += len(data)
        self.pins += 1
        commit.send(settled)

    async def record(self, commit: Commit, entry: Entry | None = None) -> None:
        """As `write`, and go on only once the commit is stored."""
        if self.activity.ended:
            raise asyncio.CancelledError
        stored: asyncio.Future[int | None] = asyncio.get_running_loop().create_future()
        self.write(commit, entry, partial(resolve, stored))
        await stored

    async def sleep_until(self, until: float, code: str, label: str) -> None:
        if (delay := until - self.runtime.session.now()) > 0:
            loop = asyncio.get_running_loop()
            future: asyncio.Future[None] = loop.create_future()
            timer = loop.call_later(delay, resolve, future, None)
            try:
                await self.activity.wait(future, Wait(code, label, until))
            finally:
                timer.cancel()

    async def give_up(self, code: str, reason: str, alarm: str | None = None) -> NoReturn:
        """Send the call to review, once its other branches have recorded what they are in the middle of."""
        self._verdict = self._verdict or (code, reason, alarm)
        await self.activity.wait(asyncio.get_running_loop().create_future(), Wait("review"))
        raise asyncio.CancelledError

    # For the worker.

    def supervise(self, tick: float, *, unload: bool) -> None:
        """Do what time has made due. `unload` asks for the call's memory, if the call can give it up."""
        activity, timeout = self.activity, self.options.timeout
        if not activity.idle_since:
            session = self.runtime.session
            excused = self.excused + session.outage_time - self._earlier_outages
            if activity.running_time > timeout + excused and not session.is_stalled:
                self.review("timeout", f"ran for longer than timeout = {timeout:g}")
            else:
                activity.pause_those_in_line()
                self._show(None)
        elif activity.is_settled(tick):
            waits = activity.waits
            if self._verdict:
                self.review(*self._verdict)
            elif held := [future for future, wait in waits.items() if wait.code == "replay"]:
                for future in held:
                    future.set_result(None)
            elif not self._unload(list(waits.values()), unload):
                self._show(next(iter(waits.values())))

    def review(self, code: str, reason: str, alarm: str | None = None) -> None:
        commit = self._stop()
        commit.review(self.call, code, reason, alarm=alarm)
        self._send_last(commit)

    def hand_back(self) -> None:
        commit = self._stop()
        commit.suspend(self.call, "handed_back", "its worker stopped", until=0)
        self._send_last(commit)

    def drop(self) -> None:
        """The call is no longer this run's: it was cancelled, reopened or taken over."""
        if not self.activity.ended:
            self.activity.end()
            self.worker.forget(self)

    # The run itself.

    async def _main(self) -> None:
        call, activity = self.call, self.activity
        bind_contextvars(task_id=call.task_id, message_id=call.message_id, agent_name=call.agent)
        try:
            if not activity.running_since:
                await activity.occupy()
            if call.deaths >= ALONE_AFTER:  # only a call that is known to have started can be blamed for a death
                commit = self.commit()
                commit.save(call)
                await self.record(commit)
            if self._replays:
                await self.journal.load()
            await self._finish(await self._invoke())
        except BaseException as error:
            if activity.ended:
                return
            if isinstance(error, asyncio.CancelledError) and activity.main.task and activity.main.task.cancelling():
                self.hand_back()  # the loop is shutting down
                raise
            self._recover(error)

    async def _invoke(self) -> Any:
        agent, work = self.service.agent, await self._bind()
        if agent.is_async:
            return await work()
        result = await self.worker.threads.run(work)
        return await result if inspect.isawaitable(result) else result

    async def _bind(self) -> partial[Any]:
        """Apart from the call itself, so that the request's bytes are freed while the agent runs."""
        agent, request, self._request = self.service.agent, read_envelope(self._request), b""
        if request.protocol_version > PROTOCOL_VERSION:
            reason = f"its sender speaks protocol {request.protocol_version}: upgrade the workers"
            await self.give_up("protocol", reason)
        running_context.set(context := Context(self))
        arguments, named = [context] if agent.takes_context else [], {}
        if parameter := agent.parameter:
            payload = bytes(request.payload)
            if payload != b"null" or parameter.default is parameter.empty:
                value = agent.input.decode(payload, f"the input of {agent.name}")
                if parameter.kind is parameter.KEYWORD_ONLY:
                    named[parameter.name] = value
                else:
                    arguments.append(value)
        assert agent.function
        return partial(agent.function, *arguments, **named)

    async def _finish(self, value: Any) -> None:
        call = self.call
        if isinstance(value, Handoff) or call.route:
            finish = await pass_on(self, value)
        else:
            result = self.service.agent.output.encode(value, f"the result of {call.agent}", self.runtime.config.limits)
            finish = partial(Commit.complete, call=call, result=result)
        if not self.activity.ended:
            commit = self._stop()
            finish(commit)
            self._send_last(commit)

    def _recover(self, error: BaseException) -> None:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        call, options, commit = self.call, self.options, self._stop()
        if isinstance(error, CallFailed) and error.code == "discarded":  # so this is the call that can be retried
            commit.abort(call, State.FAILED, "child_failed", str(error))
        elif isinstance(error, CallFailed):
            cause = error.message_id, error.agent
            commit.abort(call, State.FAILED, "child_failed", error.reason, cause=cause)
        elif isinstance(error, InvalidPayload) and self._redeployed:
            commit.review(call, "replay", f"it began under another version of {call.agent}, and now {error}")
        elif isinstance(error, Failure | InvalidPayload | LimitExceeded):
            code = "failure" if isinstance(error, Failure) else "invalid"
            commit.abort(call, State.FAILED, code, str(error))
        else:
            commit.note(call, Traceback(at=commit.now, text=format_traceback(error)))
            reason = summarise(error)
            call.failures += 1
            if is_bug(error):
                commit.abort(call, State.FAILED, "bug", reason)
            elif call.failures <= options.retries:
                commit.suspend(call, "error", reason, until=commit.now + backoff(options, call.failures))
            elif options.on_exhausted == "fail":
                commit.abort(call, State.FAILED, "exhausted", reason)
            else:
                commit.review(call, "exhausted", reason)
        self._send_last(commit)

    def _unload(self, waits: list[Wait], asked: bool) -> bool:
        now, long = self.runtime.session.now(), self.runtime.config.worker.unload_after
        if self.pins or any(deadline < now + 1 for deadline in self.deadlines.values()):
            return False
        soon = [wait for wait in waits if wait.code != "person" and (wait.until or 0) < now + long]
        in_line = any(wait.code == "model" for wait in waits)  # it would lose its place
        if not asked and soon and (in_line or not self.activity.is_settled(long)):
            return False
        if not self.worker.is_draining and self.activity.has_unrecorded_wait():
            return False
        joins = Counter(wait.branch and (wait.branch.join or wait.child) for wait in waits if wait.child)
        children = self.journal.ended_children + min(joins.values()) if joins else None
        timers = [*(wait.until for wait in waits if wait.until), *self.deadlines.values()]
        timers += [now + max(long, 1)] if in_line else []
        commit = self._stop()
        commit.suspend(self.call, waits[0].code, _describe(waits), until=min(timers, default=None), children=children)
        self._send_last(commit)
        return True

    def _show(self, wait: Wait | None) -> None:
        """Let readers of the store see what a call that is taking a while is doing."""
        if monotonic() - (self.activity.idle_since or self.started) < _SHOW_AFTER:
            return
        shown = _describe(list(self.activity.waits.values())) if wait else ""
        if shown != self.shown and not self.runtime.session.is_stalled:
            self._note_times()
            commit = self.commit()
            commit.save(self.call)
            if wait:
                commit.put(self.key, keys.WAITING, waiting_note(commit.now, wait.code, shown))
            elif self.shown:
                commit.operations.append(Delete(self.key, (keys.WAITING,)))
            self.shown, self._noted = shown, True
            self.write(commit)

    def _stop(self) -> Commit:
        """End the run, and return the commit that says what becomes of the call."""
        self.drop()
        self._note_times()
        commit = self.commit()
        commit.release(self.call, waited=self._noted)
        return commit

    def _note_times(self) -> None:
        call, (own, model, waited), asking = self.call, self._earlier_times, self.model_clock.seconds
        call.own_time = own + max(0, self.activity.running_time - asking)
        call.model_time, call.wait_time = model + asking, waited + self.activity.wait_time

    def _send_last(self, commit: Commit) -> None:
        call, journal = self.call, vars(self).pop("journal", None)
        if journal and journal.children > journal.ended_children and call.state in (State.COMPLETED, State.FAILED):
            commit.cancel_children(call)
        commit.send(partial(self.worker.log_move, call))


def _describe(waits: list[Wait]) -> str:
    labels = Counter(wait.label for wait in waits)
    return "waiting for " + ", ".join(label + f" ×{n}" * (n > 1) for label, n in labels.most_common(5))
