"""A session's histories as a client sees them: reading one whole, and forgetting them all."""

from math import inf

from reach_core.calls.connection import Connection
from reach_core.calls.stored import load
from reach_core.client.history_log import HistoryLog
from reach_core.models.messages import History
from reach_core.protocol import keys
from reach_core.storage import Change, Delete


async def read_history(connection: Connection, session: str, name: str) -> History:
    """Without the exchanges of the task whose turn it is, until that has ended."""
    log = HistoryLog(connection, session, name, patient=False)
    length = (await log.head()).length
    [turn] = await connection.store.pick([(keys.session(session), keys.TURN)])
    holders = await load(connection, [turn.decode()] if turn else [])
    unfinished = [stored.call.task_id for stored in holders if not stored.outcome]
    items = await log.latest(length, inf, lambda _, item: item.task_id not in unfinished)
    history = History()
    for item, messages in zip(items, await log.messages(items), strict=True):
        happened = await log.what_happened(item) if item.is_open else None
        history.extend(happened[1] if happened else messages)
    return history


async def forget(connection: Connection, session: str) -> None:
    await connection.send_now(Change([], [Delete(keys.kept_for_session(session))], []), urgent=False)
