"""Following the moves of a task's calls."""

import asyncio
from collections.abc import AsyncIterator
from itertools import takewhile
from operator import eq
from time import monotonic

from msgspec import structs

from reach_core.calls.runtime import Runtime
from reach_core.calls.stored import load, load_one
from reach_core.protocol import keys
from reach_core.protocol.events import CallEvent
from reach_core.protocol.records import Call
from reach_core.protocol.states import ENDED, State

_LONGEST_PAUSE = 5


async def follow(runtime: Runtime, task_id: str, every: float) -> AsyncIterator[CallEvent]:
    """Only unfinished and new calls are read, and only when there may be news.

    An ending, a review and a signal come with a hint. Other moves do not, so it also looks after a pause, which doubles
    for as long as nothing moves.
    """
    connection, pause = runtime.connection, every
    told: dict[str, list[State]] = {}
    unfinished: list[Call] = []
    while True:
        topics = {task_id, keys.signals(task_id), *(call.origin for call in unfinished)}
        with runtime.subscriptions.to(topics) as subscription:
            started, first = monotonic(), await load_one(connection, task_id, "task")
            ids = [call.message_id for call in unfinished]
            if first.later_calls >= max(len(told), 1):
                ids += [id for id in await connection.members(keys.calls_of(task_id)) if id not in told]
            others = [stored.call for stored in await load(connection, ids)]
            unfinished = [call for call in others if call.state not in ENDED]
            events = [event for call in (first.call, *others) for event in _new_moves(call, told)]
            reading_took = monotonic() - started
            for event in sorted(events, key=lambda event: event.call.history[-1].at):
                yield event
            if first.outcome:
                return
            pause = every if events else min(2 * pause, _LONGEST_PAUSE)
            await asyncio.sleep(max(every, 5 * reading_took))
            news = subscription.changed({})
            if (await asyncio.wait([news], timeout=max(0, pause - every)))[0]:
                news.result()  # raises if the `Reach` has been closed
                pause = every


def _new_moves(call: Call, told: dict[str, list[State]]) -> list[CallEvent]:
    # A wait in memory leaves no line in the history, so the end of what was told may be gone from it.
    states, earlier = [move.state for move in call.history], told.get(call.message_id, [])
    same = sum(1 for _ in takewhile(bool, map(eq, states, earlier)))
    told[call.message_id] = states
    return [
        CallEvent(structs.replace(call, state=states[n], history=call.history[: n + 1]))
        for n in range(same, len(states))
    ]
