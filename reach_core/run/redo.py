"""Decides whether a matched entry's result stands, or its effect is done again.

| The entry                                               | Is done again                     |
|---------------------------------------------------------|-----------------------------------|
| Marked "now" or "if_possible" by a failed attempt       | Always                            |
| Marked "on_retry"                                       | After an operator's retry         |
| A failed child whose failure the agent has not seen     | After an operator's retry         |
| Any failure, or a result of a kind that retries redo    | After a rollback of the call      |
| A child that was cancelled because nobody waited for it | Always, since the agent now waits |

A child that has a result, or is still going, is never made again.
"""

from reach_core.calls.watcher import Finished
from reach_core.protocol.codes import Code
from reach_core.protocol.journal import Entry
from reach_core.protocol.records import Call
from reach_core.run.kinds import EffectKind


def forget_what_is_redone(entry: Entry, kind: EffectKind, call: Call, child: Finished | None) -> None:
    """`child` is how the entry's child has ended, if it has one that has."""
    is_retried, is_rolled_back = entry.edition < call.retried_in, entry.edition < call.rolled_back_in
    is_marked = entry.redo in ("now", "if_possible") or (entry.redo == "on_retry" and is_retried)
    is_due = is_marked or is_rolled_back
    if entry.child:
        if is_due:
            entry.error = None
        if child and child.result is None:
            was_let_go = child.outcome.code in (Code.PARENT_ENDED, Code.WITHDRAWN)
            is_unseen = child.outcome.at != entry.seen_at
            if is_due or was_let_go or (is_retried and is_unseen):
                reset(entry)
    elif is_due and entry.error and entry.value is not None and not is_retried:
        entry.error = None  # the value was sound, and the code that took it up failed
    elif is_marked and entry.error and entry.until and not (is_retried or is_rolled_back):
        entry.error = None  # it looks again, but only an operator moves its deadline
    elif is_marked or (is_rolled_back and (entry.error or kind.on_retry == "redo")):
        reset(entry)


def reset(entry: Entry) -> None:
    entry.value = entry.error = entry.child = None
    entry.until, entry.state = 0, {}
