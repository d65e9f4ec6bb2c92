"""A *pool* is an account that a plugin submits many tasks into, such as the rows of a batch.

Each task still has its own account, with its own caps and `limits.tree_calls`. What it spends, with its children and
the tasks that it spawns, also counts against the pool. The pool's record has an account's fields, and a counter for
each state that its tasks have ended in.

Retention may delete a task before the plugin has looked at it, so the commit that ends the task keeps a copy of its
outcome. The plugin deletes those copies, and the pool's record once its `SHARERS` is back at 0.
"""

from reach_core.protocol import keys
from reach_core.protocol.records import Call, Outcome, encode
from reach_core.storage import Add, Delete, Operation, Put


def count_task(first: Call, change: int) -> list[Operation]:
    """A task is stored (1) or deleted (-1)."""
    return [Add(keys.call(first.pool.id), {keys.SHARERS: change})] if first.pool else []


def failure_alarm(call: Call) -> str | None:
    """Makes a pool's failures share one notice. It is named by the pool's id, and the plugin clears it."""
    return call.pool.id if call.pool else None


def keep_outcome(call: Call, outcome: Outcome, result: bytes | None) -> list[Operation]:
    """The call has ended its task. Nothing is kept of a spawned task, which the plugin does not know of."""
    if not call.pool or call.shared_account:
        return []
    pool = keys.call(call.pool.id)
    return [
        Put(keys.kept_outcome(call.task_id), {keys.OUTCOME: encode(outcome), keys.RESULT: result or b"null"}),
        Put(pool, {keys.LAST_ENDED: encode(outcome.at)}),
        Add(pool, {outcome.state.value: 1}),
    ]


def take_back_outcome(call: Call, outcome: Outcome) -> list[Operation]:
    if not call.pool or call.shared_account:
        return []
    return [Delete(keys.kept_outcome(call.task_id)), Add(keys.call(call.pool.id), {outcome.state.value: -1})]
