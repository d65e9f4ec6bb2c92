"""What happens when a replay has settled, and the next recorded event has not come.

Often all is well, and deferred effects can now start. Otherwise the agent may be busy with something that the engine
cannot see, or it has diverged from its journal. A diverged replay must start no new work, so its call goes to review.
Once an operator has acted, the replay is *lenient*: entries still match, but none has to be asked for.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from time import monotonic

from reach_core.protocol.journal import Entry
from reach_core.run.divergence import explain
from reach_core.run.replay import Replay
from reach_core.run.ticket import Ticket
from reach_core.run.timers import has_timer

_PATIENCE_WITH_PARENTS = 1


class Standstill:
    def __init__(self, replay: Replay, review: Callable[[str], None]) -> None:
        self._replay = replay
        self._order = replay.order
        self._review = review
        self._unmatched = replay.journal.unmatched
        self._entries = self._unmatched.entries if self._unmatched else {}
        self.is_lenient = self._order.record.edition < replay.call.edition
        self._is_out_of_turn = False
        """Whether the recorded order has proved impossible to repeat, now that a failed effect succeeds."""
        replay.on_standstill, replay.on_divergence = self.try_to_resume, self.diverged
        replay.tree.on_branch_end = self._look_again

    def try_to_resume(self) -> bool:
        """Get the replay moving if there is a safe way, and say whether there was."""
        if self._borrow():
            return True
        if not self._order.ahead:
            return self._release()
        if self._move_retrying_branch() or self._raise_caught_error() or self._drop_what_can_be_redone():
            return True
        if self._is_out_of_turn and not self._is_under_way() and self._deliver_out_of_turn():
            return True
        if self.is_lenient and (self._asked or self._awaits_new_result() or not has_timer(self._replay.tree)):
            self._order.leave()
            return True
        return False

    def check(self, timeout: float) -> None:
        """Give up on a replay that cannot go on, or has stood still for too long."""
        replay, tree = self._replay, self._replay.tree
        if not replay.still_since or replay.is_settling or not (self._order.ahead or self._asked):
            return
        if self._is_under_way():
            replay.still_since = monotonic()
            return
        still_for = monotonic() - replay.still_since
        if still_for > timeout:
            problem = f"the replay stood still for timeout = {timeout:g}"
        elif tree.all_blocked or (still_for > _PATIENCE_WITH_PARENTS and self._seems_stuck()):
            problem = "the agent did not ask for what it had recorded"
        else:
            return
        if self._deliver_out_of_turn():
            self._is_out_of_turn, replay.still_since = True, None
            replay.schedule()
        else:
            self.diverged(problem)

    def diverged(self, problem: str) -> None:
        if self.is_lenient:
            self._order.leave()
            self._replay.schedule()
        else:
            self._review(self._explain(problem))

    def reason_if_ended_early(self, problem: str) -> str | None:
        """The reason for review, if the agent has ended though recorded work with consequences is still ahead."""
        if self.is_lenient or not any(entry.if_unmatched == "review" for entry in self._owed()):
            return None
        return self._explain(problem)

    def may_redo(self, ticket: Ticket) -> bool:
        """Whether a recorded result that is no longer of use can be replaced without asking a person."""
        if self.is_lenient:
            return True
        return ticket.kind.if_unmatched == "redo" and all(entry.if_unmatched == "redo" for entry in self._owed())

    def _explain(self, problem: str) -> str:
        return explain(problem, self._owed(), [ticket.asked for ticket in self._asked])

    @property
    def _asked(self) -> list[Ticket]:
        """The deferred effects that match no entry."""
        return [ticket for ticket in self._replay.deferred if ticket.is_new]

    def _owed(self) -> list[Entry]:
        counts = self._unmatched.owed_from_format_1 if self._unmatched else Counter()
        owed_targets = {target for target, count in counts.items() if count}
        return [
            entry
            for id, entry in self._entries.items()
            if id in self._order.to_start or (not entry.kind and entry.target in owed_targets and self._asked)
        ]

    def _look_again(self) -> None:
        if self._order.ahead or self._replay.deferred:
            self._replay.schedule()

    # The ways to go on.

    def _borrow(self) -> bool:
        """Give deferred effects the equal entries of other branches."""
        replay, unmatched, moved = self._replay, self._unmatched, False
        if not unmatched:
            return False
        running = {branch.path for branch in replay.tree.branches if not branch.blocked}
        yet_to_fork = {branch.path for branch in replay.tree.branches if not (branch.blocked or branch.live_children)}
        tried_again = _with_all_ancestors(self._order.record.failed_after)

        def may_lend(ticket: Ticket, lender: str) -> bool:
            """A sleep has no input to tell it from any other, so it stays with a branch that may yet ask for it."""
            if ticket.asked.inputs or ticket.asked.key:
                return True
            if _is_within(ticket, tried_again) and not yet_to_fork.isdisjoint(_with_ancestors(lender)):
                return False  # the retry is doing new work, while the lender's maker waits for its turn
            return lender not in running

        for ticket in self._asked:
            if entry := unmatched.borrow(ticket, partial(may_lend, ticket)):
                replay.match(ticket, entry)
                moved = True
                if replay.may_start(ticket):
                    replay.start(ticket)
        return moved

    def _release(self) -> bool:
        """The record has been repeated to its end, so what was deferred can start."""
        replay = self._replay
        released = [ticket for ticket in replay.deferred if replay.may_start(ticket)]
        if not released and replay.ready:
            replay.deliver(self._order.first_group(replay.ready))
            return True
        if not released:
            # What is left was cancelled in an earlier run, which the agent has not repeated, or else it is new work
            # that must wait for an entry of format 1.
            released = [ticket for ticket in replay.deferred if not ticket.is_new and not self._expire_timer(ticket)]
        for ticket in released:
            replay.start(ticket)
        return bool(released)

    def _expire_timer(self, ticket: Ticket) -> bool:
        """If a timeout ended this wait before an operator acted, have it do so again."""
        return self._replay.expire(ticket, self._order.once_cancelled[ticket.entry.id])

    def _move_retrying_branch(self) -> bool:
        """Let a failed effect be tried again where it stands in the way, for instance by holding a semaphore."""
        replay, retrying = self._replay, self._retrying_branches()
        if not retrying:
            return False
        for ticket in replay.deferred:
            if _is_within(ticket, retrying):
                replay.start(ticket)
                return True
        for ticket in replay.ready.values():
            if not ticket.is_replayed and _is_within(ticket, retrying):
                replay.deliver([ticket])
                return True
        return False

    def _deliver_out_of_turn(self) -> bool:
        """Give the tasks around a failed effect their next recorded results, ahead of other branches' events.

        An exception can free a semaphore while the tasks beside it run on, as under `asyncio.gather`. Once the effect
        succeeds, the branch that took the semaphore must wait for those tasks, though the record has it before them.
        """
        if self._asked:  # the program may have changed
            return False
        ready, around_failures = self._replay.ready, self._around_failures()
        for event in self._order.ahead:
            tickets = [ready[id] for id in event.entries if event.what == "deliver" and id in ready]
            if group := [ticket for ticket in tickets if _is_within(ticket, around_failures)]:
                self._order.remove({ticket.entry.id for ticket in group}, ["deliver"])
                self._replay.deliver(group)
                return True
        return False

    def _raise_caught_error(self) -> bool:
        """Give the agent a recorded exception that was to be tried again, since it went on from that after all."""
        replay = self._replay
        for ticket in replay.deferred:
            if ticket.entry.redo == "if_possible" and self._has_reached_failure(ticket.branch.path):
                ticket.entry.redo, ticket.is_stored, ticket.keeps_error = "", False, True
                replay.start(ticket)
                return True
        for ticket in replay.ready.values():
            if ticket.keeps_error:
                replay.deliver([ticket])
                return True
        return False

    def _retrying_branches(self) -> set[str]:
        """Those of the branches around a failure that have nothing more recorded.

        Whatever these ask for is new because of the retry, and is no sign that the program has changed.
        """
        if not self._order.record.retrying:
            return set()
        with_more = _with_all_ancestors(self._entries[id].branch for id in self._order.to_start)
        return self._around_failures() - with_more

    def _around_failures(self) -> set[str]:
        """The branches whose exception ended the last attempt, and their ancestors, as far as the replay has come."""
        return _with_all_ancestors(filter(self._has_reached_failure, self._order.record.retrying))

    def _has_reached_failure(self, path: str) -> bool:
        """A branch's failure cannot have led to what was recorded before it, so it is left alone until then."""
        return self._order.record.failed_after.get(path) not in self._order.to_start

    def _drop_what_can_be_redone(self) -> bool:
        owed = self._owed()
        if not owed or any(entry.if_unmatched != "redo" for entry in owed):
            return False
        if not self._asked and not self._replay.tree.all_blocked:
            return False
        self._order.remove({entry.id for entry in owed})
        return True

    # Telling a slow replay from a diverged one.

    def _is_under_way(self) -> bool:
        """Whether some effect is being carried out that the replay may be waiting for."""
        replay = self._replay
        if replay.working:
            return True
        return any(ticket not in replay.deferred and id not in replay.ready for id, ticket in replay.open.items())

    def _seems_stuck(self) -> bool:
        return bool(self._asked) and self._replay.tree.only_parents_run and not has_timer(self._replay.tree)

    def _awaits_new_result(self) -> bool:
        return self._order.ahead[0].what == "deliver"


def _is_within(ticket: Ticket, paths: set[str]) -> bool:
    return any(branch.path in paths for branch in ticket.branch.lineage())


def _with_all_ancestors(paths: Iterable[str]) -> set[str]:
    """But for the main branch, which every other is within."""
    return {ancestor for path in paths for ancestor in _with_ancestors(path)} - {""}


def _with_ancestors(path: str) -> list[str]:
    """A branch's path is its parent's, then `/` or `~` and a number."""
    return [path[:position] for position, letter in enumerate(path) if letter in "/~"] + [path]
