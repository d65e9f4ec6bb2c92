"""`ctx.emit`: add an event to the task's stream, unless an earlier run of the call has.

An event is no effect: nothing waits for it, and adding or removing one never makes a replay diverge. It is left out if
the call has emitted the same data as often before, or if the replay is at a point that an earlier run has gone past.
Inside an effect nothing is left out, since that code runs only when its work is really done.
"""

import asyncio
from contextvars import copy_context

from reach_core.protocol.codec import ANY, digest
from reach_core.run.branches import current_effect
from reach_core.run.run import Run


def emit(run: Run, value: object) -> None:
    data = ANY.encode(value, "an event", run.runtime.config.limits)
    run.writer.check_room_for_event()
    if asyncio._get_running_loop() is run.loop:
        _emit(run, data)
    else:
        run.loop.call_soon_threadsafe(_emit, run, data, context=copy_context())


def _emit(run: Run, data: bytes) -> None:
    if current_effect.get():
        run.writer.publish("emit", data)
        return
    journal, mark = run.replay.journal, digest([run.call.changed_in, data.decode()])[:24]
    if journal.emitted[mark]:
        journal.emitted[mark] -= 1
    elif not _repeats_earlier_run(run):
        run.writer.publish("emit", data, mark=mark)


def _repeats_earlier_run(run: Run) -> bool:
    """Whether an earlier run went this way and further. After a failure or an operator's action, it may not have."""
    order = run.replay.order
    may_differ = order.record.retrying or (run.standstill and run.standstill.is_lenient)
    return bool(order.ahead) and not may_differ
