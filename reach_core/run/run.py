"""One claim on one call: what its effects share, and the ways in which it stops.

Whatever stops the run (a result, an exception, a timeout, unloading, a lost lease) does so through `stop`, once and
without awaiting. So an agent that ignores cancellation cannot hold up its call, or write anything afterwards.
"""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

from reach_core.agents.agent import Agent
from reach_core.agents.directory import AgentRef, Destination
from reach_core.calls.commit import Commit
from reach_core.calls.connection import Verdict
from reach_core.calls.runtime import Runtime
from reach_core.config import AgentOptions
from reach_core.protocol import keys
from reach_core.protocol.codes import Code
from reach_core.protocol.records import Call
from reach_core.protocol.states import State
from reach_core.run.branches import CLOSED, Tree
from reach_core.run.journal import Journal
from reach_core.run.last_resort import fail_as_stored
from reach_core.run.occupancy import Occupancy
from reach_core.run.outside_requests import OutsideRequests
from reach_core.run.replay import Replay
from reach_core.run.slots import SlotHolder, Slots, Wait
from reach_core.run.standstill import Standstill
from reach_core.run.threads import Threads
from reach_core.run.ticket import Ticket
from reach_core.run.times import Times
from reach_core.run.writer import Writer
from reach_core.storage import LEASE, Claim

_SHOW_AFTER = 0.2
_BACK_IN_LINE_AFTER = 30


class Workplace(NamedTuple):
    """What a worker lends to the runs of one agent in one lane."""

    runtime: Runtime
    agent: Agent[Any, Any]
    options: AgentOptions
    version: str
    slots: Slots
    threads: Threads
    on_stop: Callable[[Run], None]
    on_last_verdict: Callable[[Call, Verdict], None]


class Run:
    def __init__(self, workplace: Workplace, claim: Claim, call: Call) -> None:
        self.runtime, self.agent, self.options = workplace.runtime, workplace.agent, workplace.options
        self.threads = workplace.threads
        self.call = call
        self.key = claim.key
        self.token = claim.record[LEASE]
        self.is_stopped = False
        self.uses_after_stop = 0
        """How many effects the agent has asked for since, each of which was refused."""
        self.resources: dict[int, str] = {}
        """By the `id` of its value, the name of each resource that the agent has asked for."""
        self.shown: str | None = None
        """What the store says that the call waits for: "" while it runs, and `None` until anything is said."""
        self.has_journal = call.state is not State.DISPATCHED or call.edition > 0
        self.is_redeployed = call.state is State.SUSPENDED and call.version not in ("", workplace.version)

        call.version = workplace.version
        call.limit_spending(self.options.max_tokens_per_task, self.options.max_cost_per_task)
        call.begin(self.runtime.connection.now())

        self.loop = asyncio.get_running_loop()
        self.task: asyncio.Task[None] | None = None
        """The task that runs the agent's function."""
        self.slot = SlotHolder(workplace.slots, call.lane)
        self.writer = Writer(self.runtime, call, claim.key, self.token)
        self.writer.on_lease_lost = self.drop
        self.outside_requests = OutsideRequests()
        self.occupancy = Occupancy(self.runtime, call.session, call.lane) if call.session else None
        outages = self.runtime.connection.outage_time
        self.times = Times(call.own_time, call.model_time, call.wait_time, outages, monotonic())
        self._workplace = workplace
        self._ended_children = int(claim.record.get(keys.ENDED, 0))
        self._has_wait_fields = not claim.record.keys().isdisjoint(keys.WAIT_FIELDS)
        self._waiting_threads = 0
        self._replay: Replay | None = None
        self._standstill: Standstill | None = None
        self._tree: Tree | None = None
        self._conclusion: _Conclusion | None = None

    # For effects.

    @property
    def tree(self) -> Tree:
        if self._tree is None:
            self._tree = CLOSED if self.is_stopped else Tree(self.call.message_id, self.task)
        return self._tree

    @property
    def replay(self) -> Replay:
        """Made on first use, since many agents have no effect at all."""
        return self._replay or self._make_replay(Journal(self.runtime, self.call, self._ended_children))

    @property
    def standstill(self) -> Standstill | None:
        """`None` on a call's first run, which has no record to differ from."""
        return self._standstill

    async def load_journal(self) -> None:
        journal = Journal(self.runtime, self.call, self._ended_children)
        await journal.load()
        self._standstill = Standstill(self._make_replay(journal), self.diverge)

    async def find_agent(self, agent: AgentRef) -> Destination:
        directory = self.runtime.directory
        return directory.cached(agent) or await self.runtime.connection.patiently(lambda: directory.resolve(agent))

    def in_thread(self, function: Callable[[], Any]) -> asyncio.Future[Any]:
        return self.threads.run(self.occupancy.watching(function) if self.occupancy else function)

    def keep(self, task: asyncio.Task[Any]) -> None:
        """Hold on to an effect's own task, and cancel it when the run stops."""
        self.replay.tasks.add(task)
        task.add_done_callback(self.replay.tasks.discard)

    def begin_work(self, ticket: Ticket) -> None:
        self.replay.working.add(ticket)
        self.slot.begin_work()

    def end_work(self, ticket: Ticket) -> None:
        if ticket in self.replay.working:
            self.replay.working.remove(ticket)
            self.slot.end_work()
            self._conclude_if_done()

    def count_waiting_thread(self, change: int) -> None:
        self._waiting_threads += change
        self.threads.waiting += change

    # Ending the attempt.

    def conclude(self, action: Callable[[], None], *, awaits: Callable[[Ticket], bool], succeeded: bool) -> None:
        """Let no more effects start, and take the action once the work that it `awaits` has been recorded."""
        if self._conclusion or self.is_stopped:
            return
        if self._replay:
            self._replay.close()
        if not self._replay or not self._replay.working:
            self._end_with(action)
            return
        self._conclusion = _Conclusion(action, awaits, succeeded)
        self._conclude_if_done()

    def give_up(self, code: Code, reason: str, *, alarm: str | None = None, cause: BaseException | None = None) -> None:
        """Send the call to review, once its running steps and model requests have been recorded."""
        review = partial(self._review, code, reason, alarm, cause)
        self.conclude(review, awaits=lambda ticket: not ticket.is_abandoned, succeeded=False)

    def diverge(self, reason: str) -> None:
        self.give_up(Code.REPLAY, reason)

    def stop(self) -> Commit:
        """Stop the run, and return the commit in which to say what becomes of the call. Pass that to `send_last`."""
        self.drop()
        self.times.note_in(self.call, self.slot)
        commit = self.writer.commit()
        commit.release(self.call, waited=self._has_wait_fields)
        if self._replay:
            self._replay.give_back_undelivered(commit)
        return commit

    def mark_for_retry(self, commit: Commit, error: BaseException | None) -> None:
        """Mark in the journal what the next attempt does again."""
        if replay := self._replay:
            marked, self.call.is_undone = replay.retry_candidates.mark_for_retry(
                error, replay.order, list(replay.open.values())
            )
            replay.journal.write(commit, marked, is_last=True)
            fixed = sum(len(e.entries) for e in (*replay.order.past, *replay.order.ahead) if e.what == "deliver")
            if fixed > self.call.furthest:
                self.call.furthest, self.call.failures = fixed, 0

    def send_last(self, commit: Commit) -> None:
        """Send the commit that `stop` returned. If it ends the call, unfinished children are cancelled."""
        replay = self._replay
        if replay and replay.journal.unfinished_children and self.call.state in (State.COMPLETED, State.FAILED):
            commit.cancel_children(self.call)
        commit.send(partial(self._workplace.on_last_verdict, self.call))

    # For the worker.

    @property
    def waits(self) -> list[Wait]:
        """The open waits for something outside the run."""
        return [wait for wait in self.slot.waits.values() if wait.code]

    @property
    def can_unload(self) -> bool:
        """Whether the call only waits, for things that can wake it again. A thread cannot be unloaded."""
        if not self.waits or self.replay.is_closed:
            return False
        return self.agent.is_async and self.options.repeatable and not (self.writer.unanswered or self._waiting_threads)

    def supervise(self) -> None:
        """Do what time has made due."""
        connection, timeout, times = self.runtime.connection, self.options.timeout, self.times
        # The store's outages, and model requests that got no answer or had to wait, are not the agent's doing.
        excused = times.excused + connection.outage_time - times.earlier_outages + self.outside_requests.held_time
        if self.slot.running_time > timeout + excused and not connection.is_stalled:
            self._end_now(partial(self._review, Code.TIMEOUT, f"ran for longer than timeout = {timeout:g}"))
            return
        if self._standstill:
            self._standstill.check(timeout)
        if not self.is_stopped and monotonic() - (self.slot.idle_since or times.started) > _SHOW_AFTER:
            self._show()

    def unload(self, *, reload: bool) -> None:
        """Free the call's memory until one of its waits ends, or with `reload` until a worker has room for it."""
        waits, now = self.waits, self.runtime.connection.now()
        times = [wait.until for wait in waits if wait.until is not None]
        if any(wait.is_in_line for wait in waits):
            times.append(now + _BACK_IN_LINE_AFTER)
        joins = Counter(wait.join or wait.child for wait in waits if wait.child)
        children = self.replay.journal.ended_children + min(joins.values()) if joins else None
        commit = self.stop()
        commit.suspend(self.call, *_describe(waits), until=min(times, default=None), children=children)
        for mailbox in {wait.mailbox.name: wait.mailbox for wait in waits if wait.mailbox}.values():
            mailbox.listen(commit, self.call)
        if reload:
            commit.reload_later(self.call)
        self.send_last(commit)

    def hand_back(self) -> None:
        """The worker is stopping, and cannot wait any longer."""
        self._end_now(self._cut_off)

    def drop(self) -> None:
        """Stop without a word to the store, as when the call has been cancelled, reopened or taken over."""
        if self.is_stopped:
            return
        self.is_stopped, self._conclusion, self.writer.on_lease_lost = True, None, None
        if self._replay:
            self._replay.close()
            for task in self._replay.tasks - {asyncio.current_task()}:
                task.cancel()
        self.slot.close()
        if self.occupancy:
            self.occupancy.end(self._tasks(), self.options.timeout)
        if self._tree:
            self._tree.close()
        elif self.task and self.task is not asyncio.current_task():
            self.task.cancel()
        self._standstill = self.task = None
        self._workplace.on_stop(self)

    def _tasks(self) -> list[asyncio.Task[Any] | None]:
        """Those that stopping the run cancels."""
        branches = [branch.task for branch in self._tree.branches if branch.uses_context] if self._tree else []
        return [self.task, *branches, *(self._replay.tasks if self._replay else ())]

    def _make_replay(self, journal: Journal) -> Replay:
        self._replay = Replay(self.call, self.tree, self.slot, journal, self.writer)
        if self._conclusion or self.is_stopped:
            self._replay.close()
        return self._replay

    def _conclude_if_done(self) -> None:
        if self._conclusion and not any(map(self._conclusion.awaits, self.replay.working)):
            self._end_with(self._conclusion.action)

    def _end_now(self, action: Callable[[], None]) -> None:
        """Stop waiting for running steps. If the agent has returned, its result is stored instead of the action."""
        if self._conclusion and self._conclusion.succeeded:
            action = self._conclusion.action
        self._end_with(action)

    def _end_with(self, action: Callable[[], None]) -> None:
        """The action stops the run, and sends its last commit."""
        try:
            action()
        except Exception as error:
            self.drop()
            self.runtime.connection.spawn(fail_as_stored(self.runtime, self.call.message_id, self.token, error))

    def _cut_off(self) -> None:
        commit = self.stop()
        commit.cut_off(self.call, Code.HANDED_BACK, "its worker stopped")
        self.send_last(commit)

    def _review(self, code: Code, reason: str, alarm: str | None = None, cause: BaseException | None = None) -> None:
        commit = self.stop()
        if code is not Code.REPLAY:
            self.mark_for_retry(commit, cause)
        commit.review(self.call, code, reason, alarm=alarm)
        self.send_last(commit)

    def _show(self) -> None:
        """Let readers of the store see what a call that is taking a while is doing."""
        waits = self.waits if self.slot.idle_since else []
        code, shown = _describe(waits) if waits else (None, "")
        if shown == self.shown or self.runtime.connection.is_stalled:
            return
        self.times.note_in(self.call, self.slot)
        commit = self.writer.commit()
        commit.save(self.call)
        if code:
            commit.show_wait(self.call, code, shown)
        elif self.shown:
            commit.delete(self.key, [keys.WAITING])
        self.shown, self._has_wait_fields = shown, True
        self.writer.send(commit)


class _Conclusion(NamedTuple):
    """How the attempt will end, once the work that it awaits is recorded. See `Run.conclude`."""

    action: Callable[[], None]
    awaits: Callable[[Ticket], bool]
    succeeded: bool


def _describe(waits: list[Wait]) -> tuple[Code, str]:
    labelled = [wait for wait in waits if wait.label] or waits
    counts = Counter(wait.label for wait in labelled)
    names = [f"{label} ×{n}" if n > 1 else label for label, n in counts.most_common(5)]
    return labelled[0].code or Code.PLUGIN, f"waiting for {', '.join(names)}"
