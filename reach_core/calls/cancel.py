"""Cancelling a call, and then everything beneath it."""

import asyncio

from reach_core.calls.commit import Commit
from reach_core.calls.runtime import Runtime
from reach_core.calls.stored import Stored, follow_handoffs, load
from reach_core.protocol import keys
from reach_core.protocol.codes import Code
from reach_core.protocol.journal import read_entries
from reach_core.protocol.states import ENDED, State

_PAGE = 500


def cancel(commit: Commit, stored: Stored, code: Code, reason: str, by: str) -> None:
    call = commit.take(stored)
    commit.abort(call, State.CANCELLED, code, reason, by=by)
    if call.attempts:
        commit.cancel_children(call)


async def cancel_unless_ended(
    runtime: Runtime, origin: str, code: Code, reason: str, by: str, *, patient: bool = True
) -> str | None:
    """Cancel whichever call in a chain of handoffs has the work now, and return its id. `None` if it had ended."""
    connection = runtime.connection
    while (found := await load(connection, [origin])) and not found[0].outcome:
        [current] = await follow_handoffs(connection, found)
        if current.call.state in ENDED:
            continue  # it ended between the two reads, so the next look finds its outcome
        commit = Commit(runtime, "high", patient=patient)
        cancel(commit, current, code, reason, by)
        if await commit.apply():
            return current.call.message_id
    return None


async def sweep(runtime: Runtime, message_id: str, *, patient: bool = True) -> list[str]:
    """Cancel the unfinished children of a call that has ended, and return those that may have children of their own.

    Each of those gets a sweep job in the commit that cancels it, so the cancellation of a tree survives any crash.
    """
    connection = runtime.connection
    found = await load(connection, [message_id])
    if not found or found[0].call.state not in ENDED:
        return []  # it was deleted, or an operator has reopened it
    [parent], started = found, []
    [journal] = await connection.store.read([keys.journal(message_id)])
    children = [entry.child for entry in read_entries(journal) if entry.child]
    while children:
        page, children = await load(connection, children[:_PAGE]), children[_PAGE:]
        current = await follow_handoffs(connection, [child for child in page if not child.outcome])
        unfinished = [child for child in current if child.call.state not in ENDED]
        applied = await asyncio.gather(*(_cancel_child(runtime, parent, child, patient) for child in unfinished))
        started += [child.call.message_id for child in unfinished if child.call.attempts]
        # A commit is refused if the child has moved meanwhile, or if the parent has.
        if refused := [child.call.origin for child, done in zip(unfinished, applied, strict=True) if not done]:
            if await load(connection, [message_id]) != [parent]:
                return started + await sweep(runtime, message_id, patient=patient)
            children += refused
    commit = Commit(runtime, patient=patient)
    commit.expect(parent)
    commit.dequeue(keys.job("sweep", message_id))
    await commit.apply()
    return started


async def sweep_tree(runtime: Runtime, message_id: str) -> None:
    """Do all the sweep jobs of a cancellation here and now, since no worker may be running."""
    level = [message_id]
    while level:
        found = await asyncio.gather(*(sweep(runtime, id, patient=False) for id in level[:_PAGE]))
        level = level[_PAGE:] + [id for started in found for id in started]


async def _cancel_child(runtime: Runtime, parent: Stored, child: Stored, patient: bool) -> bool:
    commit = Commit(runtime, patient=patient)
    commit.expect(parent)
    reason, by = f"its parent is {parent.call.state}", f"parent {parent.call.message_id}"
    cancel(commit, child, Code.PARENT_ENDED, reason, by)
    return await commit.apply()
