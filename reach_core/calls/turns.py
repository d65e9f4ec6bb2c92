"""Starting the tasks that wait for a time, or for their turn in a session.

Such a task is stored as `created`, and is in no queue. A session has a line of them, in the order of the times at which
they may start, and knows whose turn it is. Whatever could move a line (a new task, an ending, a time that has come)
leaves a job in its own commit. So no crash can lose a turn, and a long line costs nothing while it stands.
"""

from reach_core.calls.cancel import sweep_tree
from reach_core.calls.commit import Commit
from reach_core.calls.connection import Connection
from reach_core.calls.runtime import Runtime
from reach_core.calls.stored import Stored, load, load_task
from reach_core.calls.workers import live_workers
from reach_core.protocol import keys
from reach_core.protocol.ids import time_of
from reach_core.protocol.states import State
from reach_core.storage import LEASE, Change, Delete, Equals, Unindex

_LOOK_AGAIN_AFTER = 1  # nothing announces the death of a worker that is busy
_PRECISION = 0.001


async def start(runtime: Runtime, task_id: str) -> None:
    """A task's time has come, or it is time for another look at its session."""
    for stored in await load(runtime.connection, [task_id]):
        if stored.call.session:
            await pass_turn(runtime, keys.session(stored.call.session))
        elif stored.call.state is State.CREATED:
            commit = Commit(runtime, stored.call.lane)
            _release(commit, stored)
            await commit.apply()


async def pass_turn(runtime: Runtime, session: str) -> None:
    """Give the turn to the next task in line, unless the task that has it is unfinished."""
    while not await _try_to_pass(runtime, session):
        pass


async def _try_to_pass(runtime: Runtime, session: str) -> bool:
    """Says whether there is nothing more to do."""
    connection, line = runtime.connection, keys.line(session)
    [holder] = await connection.store.pick([(session, keys.TURN)])
    commit = Commit(runtime, "high")
    commit.change.guards.append(Equals(session, keys.TURN, holder))
    for last in await load(connection, [holder.decode()] if holder else []):
        if not (outcome := last.outcome):
            return True
        if outcome.state is not State.COMPLETED:  # its children must have stopped before the next task starts
            await sweep_tree(runtime, outcome.message_id)
        if await _is_busy(connection, session):
            commit.enqueue(keys.JOBS, keys.job("start", last.call.task_id), commit.now + _LOOK_AGAIN_AFTER)
            return await commit.apply()
        commit.expect(last)

    places = await connection.store.scan(line, limit=1)
    if not places:
        commit.delete(session, [keys.TURN])
        return not holder or await commit.apply()
    task_id, due_at = places[0].partition(":")[2], time_of(places[0])
    found = await load(connection, [task_id])
    if found and not found[0].outcome and due_at > connection.now():
        commit.enqueue(keys.JOBS, keys.job("start", task_id), due_at + _PRECISION)
        return await commit.apply()
    commit.change.operations.append(Unindex(line, places[0]))
    if not found or found[0].outcome:  # it was cancelled while it waited
        commit.change.guards += [Equals(keys.call(task_id), keys.OUTCOME, each.record[keys.OUTCOME]) for each in found]
        await commit.apply()
        return False
    commit.put(session, keys.TURN, task_id.encode())
    if found[0].call.state is State.CREATED:
        _release(commit, found[0])
    else:  # an operator has reopened it
        for stored in await load_task(connection, task_id):
            if stored.call.state is State.DISPATCHED and LEASE not in stored.record:
                commit.expect(stored)
                commit.requeue(stored.call)
    return await commit.apply()


async def _is_busy(connection: Connection, session: str) -> bool:
    """Whether a live worker still runs code of the session's last task. See `run/occupancy.py`."""
    [record] = await connection.store.read([session])
    if not (marks := {field: owner.decode() for field, owner in record.items() if field.startswith(keys.BUSY)}):
        return False
    live = {worker.id for worker in await live_workers(connection)}
    if of_the_dead := [field for field, owner in marks.items() if owner not in live]:
        await connection.send_now(Change([], [Delete(session, of_the_dead)], []))
    return len(of_the_dead) < len(marks)


def _release(commit: Commit, stored: Stored) -> None:
    commit.expect(stored)
    stored.call.wait_time += max(0, commit.now - stored.call.created_at)
    commit.dispatch(stored.call)
