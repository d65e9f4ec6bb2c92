"""A model request that a call's own code sends. It is stored with the call, but the journal never hears of it.

Since a replay would send it again, the call is never unloaded for it. It also keeps its slot while the request waits
in line, as the code that sent it was not written to let another call run meanwhile.
"""

import asyncio
from collections.abc import Coroutine
from contextvars import Context as Variables
from functools import partial
from typing import Any, NoReturn, TypeVar

from reach_core.calls.background import resolve
from reach_core.protocol.codes import Code
from reach_core.protocol.journal import Entry
from reach_core.protocol.records import ModelAttempt
from reach_core.protocol.states import State
from reach_core.protocol.usage import Usage
from reach_core.run.context import Context, run_of
from reach_core.run.kinds import EffectKind
from reach_core.run.outside_requests import Measured
from reach_core.run.steps import running_step
from reach_core.run.ticket import Ticket

_T = TypeVar("_T")
_OUTSIDE = EffectKind("outside request")


class OutsideRequest:
    """Make it where the request is made, in any thread. Only `measure` and the properties may be used off `loop`."""

    def __init__(self, ctx: Context) -> None:
        self._run = run = run_of(ctx)
        self.call, self.options, self.loop = run.call, run.options, run.loop
        self.id = run.call.message_id
        self._measured = Measured(running_step.get())
        self._is_measured = False
        self._ticket: Ticket | None = None

    @property
    def has_stopped(self) -> bool:
        """Whether the run is over, so that nothing more can be stored."""
        return self._run.is_stopped

    @property
    def is_barred(self) -> bool:
        """Whether a request of the call has been refused, or its code runs on where its cap can no longer be kept."""
        interceptor, step = self._run.runtime.interceptor, self._measured.step
        if interceptor and not interceptor.allows_request(self.call, step.target if step else None):
            return True
        is_out_of_reach = self.has_stopped and self.call.is_capped and self.call.state is not State.COMPLETED
        return self._run.outside_requests.is_refused or is_out_of_reach

    @property
    def unstored(self) -> Usage:
        """What the call's outside requests were charged that the store may not show yet."""
        return sum(self._run.outside_requests.unstored, Usage())

    def measure(self, usage: Usage, stated_input_tokens: int) -> None:
        """Note the usage before the sender can see it, so that its `record_usage` does not count it again."""
        self._measured.usage, self._measured.stated_input_tokens = usage, stated_input_tokens
        if not self._is_measured:
            self._is_measured = True
            self._run.outside_requests.unclaimed[self._measured] = None

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run work in a task that is none of the call's branches, and is cancelled when the run stops."""
        task = asyncio.Task(work, context=Variables())
        if not self.has_stopped:
            self._run.keep(task)
        return task

    def begin_work(self) -> None:
        """Until `end_work` the call holds a slot, and an attempt that ends waits."""
        entry = Entry("", _OUTSIDE.name, "")
        self._ticket = Ticket(_OUTSIDE, self._run.tree.main, entry, entry, None, is_inner=True, handling=None)
        self._run.begin_work(self._ticket)

    def end_work(self) -> None:
        if self._ticket:
            self._run.end_work(self._ticket)

    async def wait(self, future: asyncio.Future[_T], label: str) -> _T:
        """Wait in line, which does not count against the call's `timeout`."""
        self._run.outside_requests.count(in_line=1)
        try:
            return await future
        finally:
            self._run.outside_requests.count(in_line=-1)

    def begin_request(self, model: str, charge: Usage) -> asyncio.Future[Any]:
        """Store that it is about to be sent. If the run stops first, it counts as unmeasured, at this charge."""
        run, stored = self._run, self.loop.create_future()
        run.outside_requests.count(in_flight=1)
        self.call.count_in_flight(model, 1, charge)
        commit = run.writer.commit()
        commit.save(self.call)
        run.writer.send(commit, partial(resolve, stored))
        return stored

    def end_request(self, attempt: ModelAttempt, charge: Usage, *, if_cut_off: Usage) -> None:
        """Undo `begin_request`, and store the request with what it is charged."""
        run, requests = self._run, self._run.outside_requests
        if self.has_stopped:
            return
        requests.count(in_flight=-1)
        run.times.count_model_time(attempt.duration, excused=False)
        self.call.count_in_flight(attempt.model, -1, if_cut_off)
        commit = run.writer.commit()
        commit.spend(self.call, attempt, charge)
        requests.unstored.append(charge)
        run.writer.send(commit, lambda _: requests.unstored.remove(charge))

    def refuse(self, reason: str, *, code: Code, alarm: str | None = None) -> None:
        """Send the call to review, whatever its code makes of the refusal."""
        self._run.outside_requests.is_refused = True
        self._run.give_up(code, reason, alarm=alarm)
        self.void_step()

    async def review(self, reason: str, *, code: Code, alarm: str | None = None) -> NoReturn:
        self.refuse(reason, code=code, alarm=alarm)
        raise asyncio.CancelledError

    def void_step(self) -> None:
        """Keep the step that made the request from being recorded, so that a retry runs it again."""
        for ticket in [each for each in self._run.replay.working if each.entry is self._measured.step]:
            ticket.is_void = True
            self._run.end_work(ticket)
