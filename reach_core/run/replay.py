"""Decides when an effect may start, and when its result is delivered, so that every run of a call takes the same turns.

An agent's code is deterministic between the results that it is given. Which of several results comes first is not, so
that is recorded. Three rules make a replay repeat it:

1. Results are delivered in groups, and the event loop is left to settle before each group: the agent's tasks run until
   they all wait again. The first run does so too, or its tasks would interleave in a way that no replay could repeat.
   A call with a single branch has nothing to interleave, and gets each result at once.
2. While recorded events are ahead, only the next recorded group is delivered, and only after the agent has repeated
   the starts and cancels that came before it.
3. Until then, everything else is *deferred*: new work, and recorded work whose result the agent never got.

If the agent does not do what the record expects, the replay comes to a standstill. `standstill.py` takes it from there.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import Context
from time import monotonic
from typing import Any

from reach_core.calls.background import resolve
from reach_core.calls.commit import Commit
from reach_core.protocol import format_1
from reach_core.protocol.journal import Entry, Event
from reach_core.protocol.records import Call
from reach_core.run.branches import Tree
from reach_core.run.failed_attempt import RetryCandidates
from reach_core.run.journal import Journal
from reach_core.run.slots import SlotHolder, Wait
from reach_core.run.ticket import Ticket
from reach_core.run.timers import has_timer, timers_around
from reach_core.run.writer import Writer

_QUIET_TURNS = 10
"""The loop has settled after this many turns in which no branch began or ended, and no effect did."""
_QUIET_TURNS_IF_ALL_BLOCKED = 2
_MOST_TURNS = 100
"""An agent that never pauses must still get its results."""
_FOR_ITS_TURN = Wait(None)


class Replay:
    def __init__(self, call: Call, tree: Tree, slot: SlotHolder, journal: Journal, writer: Writer) -> None:
        self.call = call
        self.tree = tree
        self.journal = journal
        self.order = journal.order
        self.retry_candidates = RetryCandidates()
        self.open: dict[str, Ticket] = {}
        """By entry: those that have started, and have been neither delivered nor abandoned."""
        self.deferred: dict[Ticket, None] = {}
        """Those that may not start yet, in the order in which the agent asked for them."""
        self.ready: dict[str, Ticket] = {}
        """By entry: those that have their result, and wait for their turn to deliver it."""
        self.working: set[Ticket] = set()
        """Those whose work is under way, which the end of an attempt waits for."""
        self.tasks: set[asyncio.Task[Any]] = set()
        """The tasks in which steps are carried out."""
        self.abandoned: list[Ticket] = []
        """Those whose work is stopped as soon as the agent goes on without them."""
        self.choices = 0
        """Counts the times that the agent could have gone another way."""
        self.choices_stored = 0
        """How many of those the store is known to have in its order."""
        self.still_since: float | None = None
        """Since when the replay has been at a standstill."""
        self.is_closed = False
        self.on_standstill: Callable[[], bool] | None = None
        """Tries to get the replay moving, and says whether it has."""
        self.on_divergence: Callable[[str], None] | None = None
        self._waking: set[Ticket] = set()
        """Those that can be given back, and are delivered to a task that has yet to wake."""
        self._slot = slot
        self._writer = writer
        self._scheduler: asyncio.Task[None] | None = None

    def close(self) -> None:
        """The attempt is over. Nothing more starts, is delivered, or goes into the order."""
        self.is_closed, self.on_standstill, self.on_divergence = True, None, None
        if self._scheduler and self._scheduler is not asyncio.current_task():
            self._scheduler.cancel()

    def give_back_undelivered(self, commit: Commit) -> None:
        """The run has stopped, so the results that it has not delivered go back to where others can take them."""
        for ticket in (*self.open.values(), *self.abandoned, *self._waking):
            if _give_back(ticket, commit):
                self.journal.rewrite(commit, ticket.entry)

    # Starting.

    def try_start(self, ticket: Ticket) -> bool:
        """Match the ticket with its entry, if it has one, and say whether it may start now. If not, `defer` it."""
        if self.is_closed:
            return False
        if self.abandoned:
            self._stop_abandoned()
        unmatched = self.journal.unmatched
        if unmatched and (entry := unmatched.take(ticket)):
            self.match(ticket, entry)
        if not self.may_start(ticket) or (ticket.is_new and unmatched and unmatched.could_borrow(ticket)):
            return False
        self.start(ticket)
        return True

    def match(self, ticket: Ticket, entry: Entry) -> None:
        """Have the ticket stand for a recorded entry."""
        order = self.order
        ticket.entry, ticket.is_stored, ticket.is_replayed = entry, bool(entry.kind), entry.id in order.to_deliver
        if not entry.kind:
            format_1.upgrade(entry, ticket.asked)
        if entry.id in order.to_start:
            order.to_start.remove(entry.id)
            self._open(ticket)
            self._pass_repeated_events()
        elif entry.id in order.once_cancelled:
            self._begin(ticket)  # though it is deferred, so that the order shows it if the agent cancels it again

    def may_start(self, ticket: Ticket) -> bool:
        if ticket.is_replayed or (ticket.is_inner and not ticket.is_new):
            return True
        if self.order.ahead:
            return False
        if ticket.is_new:
            unmatched = self.journal.unmatched
            return not unmatched or not unmatched.owed_from_format_1[ticket.entry.target]
        return ticket.entry.id not in self.order.once_cancelled

    def start(self, ticket: Ticket) -> None:
        if not ticket.started_at:
            self._begin(ticket)
        if ticket.turn:
            del self.deferred[ticket]
            resolve(ticket.turn, None)
            ticket.turn = None

    async def defer(self, ticket: Ticket) -> None:
        """Wait until `start` is called for the ticket."""
        self.deferred[ticket] = None
        await self._wait_for_turn(ticket)

    def could_go_another_way(self, ticket: Ticket) -> bool:
        """Whether a replay of what is stored so far might not lead to this effect."""
        join = ticket.branch.join
        has_rivals = len(self.open) > (join.open if join else 1)
        return has_rivals or self.choices > self.choices_stored

    def _begin(self, ticket: Ticket) -> None:
        """Open a ticket whose start the order does not have yet."""
        self._open(ticket)
        if not ticket.is_inner:
            self.order.add(Event("start", (ticket.entry.id,)))

    def _open(self, ticket: Ticket) -> None:
        ticket.started_at = self.tree.tick()
        if not ticket.is_inner:
            self.open[ticket.entry.id] = ticket
            if ticket.branch.join:
                ticket.branch.join.open += 1
        if self.order.ahead and self.tree.others:
            self.schedule()

    # Ending.

    def deliver_at_once(self, ticket: Ticket) -> bool:
        """Deliver a result now, if nothing could race with it. If not, `wait_for_delivery`."""
        if self.is_closed:
            return False
        if ticket.is_inner:
            self._delivered(ticket)
            return True
        ahead, join, ids = self.order.ahead, ticket.branch.join, (ticket.entry.id,)
        is_alone = not self.tree.others and not self.deferred
        if not ahead and (is_alone or (join and join.unfinished > 1)):
            self.order.add(Event("deliver", ids))
        elif is_alone and ahead[0].what == "deliver" and ahead[0].entries == ids:
            self._advance()
        else:
            return False
        self._delivered(ticket)
        self._pass_repeated_events()
        return True

    async def wait_for_delivery(self, ticket: Ticket) -> None:
        self.ready[ticket.entry.id] = ticket
        await self._wait_for_turn(ticket)
        self._waking.discard(ticket)

    def abandon(self, ticket: Ticket, error: asyncio.CancelledError) -> None:
        """The agent has cancelled the task that waited for this effect."""
        id, order = ticket.entry.id, self.order
        self.deferred.pop(ticket, None)
        self.ready.pop(id, None)
        if ticket in self._waking and not self.is_closed and not order.ahead:
            self._undo_delivery(ticket)
        if self.is_closed or id not in self.open:
            return
        expired = [position for position, timer in enumerate(timers_around(ticket.branch)) if timer.has_expired]
        ticket.error, ticket.is_abandoned, ticket.timed_out = error, True, bool(expired)
        self._end(ticket)
        self.choices += 1
        self.abandoned.append(ticket)
        self.retry_candidates.add(ticket)
        self.schedule()
        if id in order.to_deliver and self.on_divergence:
            self.on_divergence(f"the agent stopped waiting for {ticket.entry.target}, whose result it had used before")
        if id in order.to_cancel:
            order.to_cancel.remove(id)
            self._pass_repeated_events()
        else:
            order.add(Event("cancel", (id,), expired[0] if expired else None))

    def _undo_delivery(self, ticket: Ticket) -> None:
        """Its task was cancelled before it woke, so the agent never had the result."""
        self._waking.remove(ticket)
        self.order.remove({ticket.entry.id}, ["deliver"])
        self.open[ticket.entry.id], ticket.is_replayed = ticket, False

    def deliver(self, group: list[Ticket]) -> None:
        """Deliver results that the order does not have yet."""
        self.order.add(Event("deliver", tuple(ticket.entry.id for ticket in group)))
        self._hand_over(group)

    def _hand_over(self, group: list[Ticket]) -> None:
        join = group[0].branch.join
        has_beaten_an_effect = len(self.open) > (join.open if join else 1)
        # Any of the agent's own tasks may be a timer that this result has beaten, or has only just tied with.
        may_have_beaten_a_timer = has_timer(self.tree) if join else bool(self.tree.others)
        if has_beaten_an_effect or may_have_beaten_a_timer:
            self.choices += 1
        for ticket in group:
            del self.ready[ticket.entry.id]
            self._delivered(ticket)
            if ticket.give_back:
                self._waking.add(ticket)
            if ticket.turn:
                resolve(ticket.turn, None)

    def _delivered(self, ticket: Ticket) -> None:
        self._end(ticket)
        if ticket.kind.if_unmatched == "redo":
            self.choices += 1  # unless something is recorded after it, a replay might get another result
        if not ticket.kind.has_consequences or ticket.error or ticket.child_failed:
            self.retry_candidates.add(ticket)
        else:
            self.retry_candidates.acted(ticket)

    def _end(self, ticket: Ticket) -> None:
        ticket.ended_at = self.tree.tick()
        if self.open.pop(ticket.entry.id, None) and (join := ticket.branch.join):
            join.open -= 1
            join.unfinished -= 1

    def _stop_abandoned(self) -> None:
        """Store that the agent went on without them, and only then stop their steps and withdraw their questions."""
        tickets, self.abandoned = self.abandoned, []
        commit = self._writer.commit()
        changed = [ticket for ticket in tickets if _give_back(ticket, commit) or not ticket.is_stored]
        self.journal.write(commit, [ticket.entry for ticket in changed])
        self._writer.send(commit)
        for ticket in tickets:
            if ticket.on_abandoned:
                ticket.on_abandoned()

    # Following the record.

    def _advance(self) -> None:
        event, self.still_since = self.order.advance(), None
        if event.what == "deliver":
            self.order.to_deliver.difference_update(event.entries)

    def _pass_repeated_events(self) -> None:
        """Move past the starts and cancels that the agent has repeated."""
        order = self.order
        while order.ahead and order.ahead[0].what != "deliver":
            outstanding = order.to_start if order.ahead[0].what == "start" else order.to_cancel
            if order.ahead[0].entries[0] in outstanding:
                return
            self._advance()

    def _follow_record(self) -> bool:
        """Bring about the next recorded event if it is the engine's to bring about, and say whether it was."""
        event = self.order.ahead[0]
        if event.what == "deliver" and all(id in self.ready for id in event.entries):
            self._advance()
            self._hand_over([self.ready[id] for id in event.entries])
            return True
        if event.what == "cancel" and (ticket := self.open.get(event.entries[0])):
            return self.expire(ticket, event.timer)
        return False

    def expire(self, ticket: Ticket, position: int | None) -> bool:
        """Have the timeout that ended this wait before end it now, and say whether it was found."""
        timers = timers_around(ticket.branch)
        if position is None or position >= len(timers) or timers[position].has_expired:
            return False
        timers[position].expire()
        return True

    # Scheduling.

    @property
    def is_settling(self) -> bool:
        return self._scheduler is not None

    def schedule(self) -> None:
        """Have the next move made once the loop has settled."""
        if not self._scheduler and not self.is_closed:
            self._scheduler = asyncio.Task(self._keep_moving(), context=Context())

    async def _wait_for_turn(self, ticket: Ticket) -> None:
        ticket.turn = asyncio.get_running_loop().create_future()
        self.schedule()
        await self._slot.wait(ticket.turn, _FOR_ITS_TURN)

    async def _keep_moving(self) -> None:
        self._slot.begin_work()  # the agent's code runs after each move, so the call needs its slot
        try:
            await self._slot.get_slot()
            await self._settle()
            while not self.is_closed and self._move_once():
                await self._settle()
        finally:
            self._scheduler = None
            self._slot.end_work()

    async def _settle(self) -> None:
        tree, quiet = self.tree, 0
        for _ in range(_MOST_TURNS):
            ticks = tree.ticks
            await asyncio.sleep(0)
            quiet = quiet + 1 if tree.ticks == ticks else 0
            if quiet >= (_QUIET_TURNS_IF_ALL_BLOCKED if tree.all_blocked else _QUIET_TURNS):
                return

    def _move_once(self) -> bool:
        """Do the next thing that is due, and say whether there was one."""
        if self.abandoned:
            self._stop_abandoned()
        self._pass_repeated_events()
        if self.order.ahead:
            moved = self._follow_record()
        elif moved := bool(self.ready) and not self.deferred:
            self.deliver(self.order.first_group(self.ready))
        if not moved and (self.deferred or self.order.ahead) and self.on_standstill:
            moved = self.on_standstill()
            self.still_since = None if moved else self.still_since or monotonic()
        return moved


def _give_back(ticket: Ticket, commit: Commit) -> bool:
    """Undo a result that the agent never got, such as a signal. One that it got in an earlier run stays."""
    if ticket.give_back and not ticket.is_replayed and ticket.give_back(ticket.entry, commit):
        ticket.is_given_back = True
    return ticket.is_given_back
