"""Decides what the next attempt does again, when one ends with an exception or in review.

What the agent has gone on from stays fixed. It has *gone on from* a result if, after the result was delivered, the
branch that received it or one of its ancestors began a step or a child that did not fail, or made a task that did. A
sibling's work does not count. Of everything else:

- An exception that ended the attempt is tried again ("now").
- An exception that the agent caught is tried again, unless the replay turns out to need it ("if_possible"). The agent
  may have passed it to a sibling, through a queue for instance, and nothing here can see that.
- The sleeps that followed those exceptions are slept again, and cancelled waits are waited for again.
- A failed child and a model's answer stand until an operator retries the call ("on_retry").

If the agent went on from the very exception that ended the attempt, it has cleaned up after it. Earlier results may
then be *undone*, so only a person can say how to go on.
"""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator

from reach_core.protocol.journal import Entry
from reach_core.run.branches import Branch
from reach_core.run.kinds import DEADLINE, SLEEP, TIME
from reach_core.run.order import Order
from reach_core.run.ticket import Ticket

_MOST_HANDLED = 100


class RetryCandidates:
    """The effects of one run that might have to be done again."""

    def __init__(self) -> None:
        self._tickets: list[Ticket] = []
        self._prune_at = 1000
        self._last_ordinary_work = 0
        self._handled: deque[tuple[BaseException, int]] = deque(maxlen=_MOST_HANDLED)

    def acted(self, ticket: Ticket) -> None:
        """An effect has had consequences, so the agent has gone on from all that its branch had been given."""
        for branch, tick in _causes(ticket):
            branch.acted_at = max(branch.acted_at, tick)
        if ticket.handling:
            self._handled.append((ticket.handling, ticket.started_at))
        if not isinstance(ticket.handling, asyncio.CancelledError):
            self._last_ordinary_work = max(self._last_ordinary_work, ticket.started_at)

    def add(self, ticket: Ticket) -> None:
        """Note an effect that failed, was abandoned, or had no consequences."""
        self._tickets.append(ticket)
        if len(self._tickets) > self._prune_at:  # a loop that runs for months must not keep them all
            self._tickets = [each for each in self._tickets if not _gone_on_from(each)]
            self._prune_at = 2 * len(self._tickets) + 1000

    def raised_together(self, first: BaseException, others: Iterable[BaseException]) -> None:
        """`ctx.gather` raises only one exception. Should that end the attempt, the others have ended it too."""
        causes = self._chain(others)
        for ticket in self._tickets:
            if id(ticket.error) in causes:
                ticket.error = first

    def mark_for_retry(
        self, error: BaseException | None, order: Order, unfinished: list[Ticket]
    ) -> tuple[list[Entry], bool]:
        """Take out of the order what the next attempt does again.

        Returns the entries that it has marked, and whether the agent cleaned up after the exception.
        """
        undelivered = [*unfinished, *(each for each in self._tickets if each.is_abandoned)]
        for ticket in undelivered:
            if ticket.kind.has_consequences and (ticket.entry.child or ticket.entry.value is not None):
                self.acted(ticket)  # the work is done, or goes on, whether or not the agent waited for it
        # An unfinished replay has not seen what the agent went on to do, so all that it delivered stands.
        tickets = [each for each in self._tickets if not (order.ahead and each.is_replayed)]
        causes = self._chain([error] if error else [])
        blamed = {each for each in tickets if id(each.error) in causes}
        doubted = [each for each in tickets if each in blamed or not _gone_on_from(each)]
        failures = [each for each in doubted if _is_tried_again(each, each in blamed)]
        later = _following([*doubted, *unfinished], failures)
        after_blame = _following([*later], [each for each in failures if each in blamed or each.is_abandoned])

        marked = []
        for ticket in doubted:
            if ticket.child_failed or (ticket.kind.on_retry == "redo" and ticket.entry.value is not None):
                ticket.entry.redo = "on_retry"
                marked.append(ticket.entry)
        for ticket in failures:
            if not ticket.is_abandoned:
                ticket.entry.redo = "now" if ticket in blamed or ticket in later else "if_possible"
                marked.append(ticket.entry)
        for ticket in undelivered:
            if ticket.entry.error:
                ticket.entry.redo = "now"
                marked.append(ticket.entry)
        for ticket in later:
            if ticket.kind in (SLEEP, TIME, DEADLINE):
                ticket.entry.redo = "now" if ticket in after_blame else "if_possible"
                marked.append(ticket.entry)

        done_again = {each.entry.id for each in (*failures, *later)}
        last_starts = order.last_starts(ignored=done_again)
        for ticket in reversed(failures):  # so that a branch's first failure counts
            order.record.failed_after[ticket.branch.path] = last_starts.get(ticket.entry.id, "")
        order.remove({each.entry.id for each in doubted if each.is_abandoned}, ["cancel"])
        order.remove(done_again)
        order.record.retrying = sorted({each.branch.path for each in blamed} | set(order.record.retrying))
        order.changed()
        return marked, self._was_cleaned_up_after(causes, blamed)

    def _chain(self, errors: Iterable[BaseException]) -> dict[int, BaseException]:
        """These exceptions and those that led to them, by `id`.

        An exception from an effect has a cause of its own. It is no answer to the one in whose `except` it happened.
        """
        from_effects = {id(each.error) for each in self._tickets if each.error}
        found: dict[int, BaseException] = {}
        pending = list(errors)
        for error in pending:  # the list grows as it is read
            if id(error) not in found:
                found[id(error)] = error
                if id(error) not in from_effects:
                    pending += filter(None, (error.__cause__, error.__context__))
                    pending += error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        return found

    def _was_cleaned_up_after(self, causes: dict[int, BaseException], blamed: set[Ticket]) -> bool:
        if any(_gone_on_from(ticket) for ticket in blamed):
            return True
        # A task group cancels the siblings of a branch that raises, and their `finally` blocks clean up too.
        # When the agent's own code raised is not known, so then any such cleaning up counts unless other work followed.
        raised_at = min((ticket.ended_at for ticket in blamed), default=self._last_ordinary_work)
        return any(
            id(handled) in causes or (isinstance(handled, asyncio.CancelledError) and tick > raised_at)
            for handled, tick in self._handled
        )


def _causes(ticket: Ticket) -> Iterator[tuple[Branch, int]]:
    """Each branch that brought the effect about, with the tick at which it did: by asking, or by making a task."""
    tick = ticket.started_at
    for branch in ticket.branch.lineage():
        yield branch, tick
        tick = branch.born_at


def _gone_on_from(ticket: Ticket) -> bool:
    known_at = ticket.ended_at
    for branch in ticket.branch.lineage():
        if branch.acted_at > known_at:
            return True
        if branch.raised:  # so its maker learns what happened only by reading its task
            if branch.is_unread:
                return False
            known_at = max(known_at, branch.read_at)
    return False


def _is_tried_again(ticket: Ticket, is_blamed: bool) -> bool:
    if ticket.child_failed:
        return False  # the child has had retries of its own
    if ticket.is_abandoned:
        return is_blamed or ticket.timed_out
    return is_blamed or ticket.entry.error is not None or ticket.timed_out


def _following(tickets: list[Ticket], failures: list[Ticket]) -> set[Ticket]:
    """Those of the tickets that the agent asked for in answer to one of the failures, or to a cancel."""
    failed_at: dict[Branch, int] = {}
    for failure in failures:
        for branch in failure.branch.lineage():
            failed_at[branch] = min(failure.ended_at, failed_at.get(branch, failure.ended_at))

    def follows(ticket: Ticket) -> bool:
        if ticket.entry.child and not ticket.child_failed and not ticket.timed_out:
            return False  # the child goes on, or has its result
        if isinstance(ticket.handling, asyncio.CancelledError):
            return True  # it is in a `finally`, which the next attempt reaches later, as it waits again
        return any(failed_at.get(branch, tick) < tick for branch, tick in _causes(ticket))

    return set(filter(follows, tickets))
