"""Cancelling a call, and then everything beneath it."""

import asyncio
from typing import TYPE_CHECKING

from reach_core.engine.commit import Commit
from reach_core.engine.stored import Stored, follow_handoffs, load
from reach_core.protocol import keys
from reach_core.protocol.records import read_entry
from reach_core.protocol.states import ENDED, State
from reach_core.storage import Dequeue

if TYPE_CHECKING:
    from reach_core.engine.runtime import Runtime

_PAGE = 500


def cancel(commit: Commit, stored: Stored, code: str, reason: str, by: str) -> None:
    call = commit.take(stored)
    commit.abort(call, State.CANCELLED, code, reason, by=by)
    if call.attempts:
        commit.cancel_children(call)


async def sweep(runtime: "Runtime", message_id: str, *, patient: bool = True) -> list[str]:
    """Cancel the unfinished children of a call that has ended, and return those that may have children of their own.

    Each of those gets a chore in the commit that cancels it, so the cancellation of a tree survives any crash.
    """
    session, started = runtime.session, []
    for parent in await load(session, [message_id]):
        if parent.call.state not in ENDED:
            break  # an operator has reopened it
        [journal] = await session.store.read([keys.journal(message_id)])
        children = [entry.child for entry in map(read_entry, journal.values()) if entry.child]
        while children:
            page, children = await load(session, children[:_PAGE]), children[_PAGE:]
            unfinished = await follow_handoffs(session, [child for child in page if not child.outcome])
            unfinished = [child for child in unfinished if child.call.state not in ENDED]
            applied = await asyncio.gather(*(_cancel_child(runtime, parent, child, patient) for child in unfinished))
            started += [child.call.message_id for child in unfinished if child.call.attempts]
            if moved := [child.call.origin for child, done in zip(unfinished, applied, strict=True) if not done]:
                if await load(session, [message_id]) != [parent]:
                    return started + await sweep(runtime, message_id, patient=patient)
                children += moved
        commit = Commit(runtime, patient=patient)
        commit.expect(parent)
        commit.operations.append(Dequeue(keys.chore("sweep", message_id)))
        await commit.apply()
    return started


async def sweep_tree(runtime: "Runtime", message_id: str) -> None:
    """Do the chores of a cancellation at once, since no worker may be running."""
    level = [message_id]
    while level:
        found = await asyncio.gather(*(sweep(runtime, id, patient=False) for id in level[:_PAGE]))
        level = level[_PAGE:] + [id for started in found for id in started]


async def _cancel_child(runtime: "Runtime", parent: Stored, child: Stored, patient: bool) -> bool:
    commit = Commit(runtime, patient=patient)
    commit.expect(parent)
    cancel(commit, child, "parent_ended", f"its parent is {parent.call.state}", by=f"parent {parent.call.message_id}")
    return await commit.apply()
