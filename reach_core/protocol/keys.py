"""Every name in the store."""

from hashlib import sha256
from typing import Literal

from reach_core.config import Lane

# The fields of a call's record.
CALL = "call"
REQUEST = "request"
OUTCOME = "outcome"  # on the origin of a chain of handoffs, once the chain has ended
ERROR = "error"  # the error envelope of a failed call
WAITING = "waiting"  # what a call that is still in memory waits for
ENDED = "ended"  # counts the children that have an outcome
WAKE_AFTER = "wake_after"  # the count at which an unloaded call is queued again
RELOAD = "reload"  # the queue of an unloaded call that goes on as soon as a worker has room for it

# The first call's record also holds what belongs to the whole task.
CALLS = "calls"
REDONE = "redone"
"""On a task's first call, once an edit or a rollback may have replaced some of its calls."""
SERVED_BY = "served_by"  # the last worker that served only its own tasks, and this one among them
IN_REVIEW = "in_review"
TOKENS = "tokens"
COST = "cost"  # in billionths
MAX_TOKENS = "max_tokens"  # caps raised by an operator
MAX_COST = "max_cost"
RESERVED = "reserved"  # what each worker has set aside for its model requests
UNPRICED = "unpriced"  # set while the cost misses usage that was recorded without a price
STEPS_SPEND = "steps_spend"  # set once `ctx.record_usage` has been charged to the task

# Records.
AGENTS = "agents"
VERSIONS = "versions"
WORKERS = "workers"
TOTALS = "totals"
ALARMS = "alarms"
SECRETS = "secrets"

# Indexes.
MESSAGES = "messages"
REVIEW = "review"
NOTICES = "notices"
PERIODS = "periods"
OPEN_TASKS = "tasks:open"
TO_RELOAD = "reload"

# The queue of the engine's own background jobs.
JOBS = "chores"


def call(message_id: str) -> str:
    return f"call:{message_id}"


def journal(message_id: str) -> str:
    return f"journal:{message_id}"


def notes(message_id: str) -> str:
    return f"notes:{message_id}"


def results(task_id: str, agent: str) -> str:
    return f"task:{task_id}:result:{agent}"


def calls_of(task_id: str) -> str:
    """The index of a task's calls, without the first."""
    return f"task:{task_id}:calls"


def tasks_in(state: str) -> str:
    """The index of the tasks that have ended in this state, or are in review."""
    return f"tasks:{state}"


def tasks_of(agent: str) -> str:
    return f"tasks:agent:{agent}"


def submission(agent: str, key: str) -> str:
    return f"key:{agent}:{sha256(key.encode()).hexdigest()}"


def queue(agent: str, lane: Lane, *, new: bool = False) -> str:
    """New tasks queue apart from children and resumed calls, which go first."""
    return f"{agent}:{lane}:{'new' if new else 'next'}"


def job(kind: Literal["expire", "sweep"], message_id: str) -> str:
    return f"chore:{kind}:{message_id}"


def notice(id: str) -> str:
    return f"notice:{id}"


def model(name: str) -> str:
    return f"model:{name.encode().hex()}"


def counters(period: str) -> str:
    return f"counters:{period}"


def of_plugin(plugin: str, name: str) -> str:
    return f"plugin:{plugin}:{name}"


def progress(agent: str) -> str:
    """The field of `TOTALS` that keeps changing while the agent finishes calls."""
    return f"calls:{agent}"


# The fields of `ALARMS`. While one is set, its cause gets no second notice.
MODEL_ALARM = "model:"  # then the model's name


def budget_alarm(task_id: str) -> str:
    return f"budget:{task_id}"


def stall_alarm(agent: str) -> str:
    return f"stalled:{agent}"
