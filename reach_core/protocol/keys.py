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
LISTENS = "listens"  # the queue of an unloaded call that waits for a signal
WAIT_FIELDS = (WAITING, WAKE_AFTER, RELOAD, LISTENS)

# The first call's record also holds what belongs to the whole task.
CALLS = "calls"
REDONE = "redone"
"""On a task's first call, once an edit or a rollback may have replaced some of its calls."""
SERVED_BY = "served_by"  # the last worker that served only its own tasks, and this one among them
IN_REVIEW = "in_review"
UNREAD = "unread"  # counts the signals that nobody has taken. Set once the task has used signals at all

# The rest is the task's *account*, which the tasks that it spawns share. It stays until the last of them is deleted.
SHARERS = "sharers"
SHARED_CALLS = "shared_calls"  # how many of CALLS are the sharers'
TOKENS = "tokens"
COST = "cost"  # in billionths
MAX_TOKENS = "max_tokens"  # caps raised by an operator
MAX_COST = "max_cost"
RESERVED = "reserved"  # what each worker has set aside for its model requests
UNPRICED = "unpriced"  # set while the cost misses usage that was recorded without a price
STEPS_SPEND = "steps_spend"  # set once `ctx.record_usage` has been charged to the task

# Fields of other records.
LAST_ENDED = "last_ended"  # of a pool: when one of its tasks last ended
RESULT = "result"  # of a kept outcome
LENGTH = "length"  # of a stream, whose other fields are the numbers of its events
TURN = "turn"  # of a session: the task whose turn it is
BUSY = "busy:"  # of a session, then a run's own id: the worker in which that run's code may be running
TASKS = "tasks"  # of a session: how many it has in the store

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
    """The index of the tasks that have ended in this state, are in review, or are unfinished and listed under it."""
    return f"tasks:{state}"


def tasks_of(agent: str) -> str:
    return f"tasks:agent:{agent}"


def tasks_labelled(name: str, value: str) -> str:
    return f"tasks:label:{_hashed(f'{name}={value}')}"


def tasks_of_session(name: str) -> str:
    return f"tasks:{session(name)}"


def session(name: str) -> str:
    return f"session:{_hashed(name)}"


def line(session_key: str) -> str:
    """The index of the tasks that wait for their turn in a session."""
    return f"{session_key}:line"


def kept_for_session(name: str) -> str:
    """A record for plugins, which is deleted with the session's last task."""
    return f"{session(name)}:kept"


def stream(task_id: str) -> str:
    return f"task:{task_id}:stream"


def signals(task_id: str) -> str:
    """A record and an index. See `calls/signals.py`."""
    return f"task:{task_id}:signals"


def kept_outcome(task_id: str) -> str:
    """How a task that was submitted into a pool ended. Retention leaves this record to the pool's plugin."""
    return f"task:{task_id}:outcome"


def submission(agent: str, key: str) -> str:
    return f"key:{agent}:{sha256(key.encode()).hexdigest()}"


def queue(agent: str, lane: Lane, *, new: bool = False) -> str:
    """New tasks queue apart from children and resumed calls, which go first."""
    return f"{agent}:{lane}:{'new' if new else 'next'}"


def job(kind: Literal["expire", "sweep", "start", "turn", "signal", "unread"], subject: str) -> str:
    return f"chore:{kind}:{subject}"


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


def budget_alarm(account: str) -> str:
    return f"budget:{account}"


def stall_alarm(agent: str) -> str:
    return f"stalled:{agent}"


def _hashed(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:32]
