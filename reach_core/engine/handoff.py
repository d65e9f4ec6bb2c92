"""Passing a call's work to the next agent: the one it names, or the next on its route."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from reach_core.agents.agent import Handoff
from reach_core.agents.directory import Target
from reach_core.engine.commit import Commit
from reach_core.engine.outcomes import Ending
from reach_core.engine.stored import follow_handoffs, load
from reach_core.errors import LimitExceeded
from reach_core.protocol import keys
from reach_core.protocol.envelope import payload_of
from reach_core.protocol.records import Outcome
from reach_core.protocol.states import State

if TYPE_CHECKING:
    from reach_core.engine.run import Run


async def pass_on(run: Run, value: Any) -> Callable[[Commit], None]:
    """Check the handoff, and return what writes it."""
    call, limits = run.call, run.runtime.config.limits
    if call.handoffs + 1 >= limits.tree_calls:
        raise LimitExceeded(f"the chain of handoffs is longer than limits.tree_calls = {limits.tree_calls:,}")
    if isinstance(value, Handoff):
        target, route, lane = await run.worker.resolve(value.agent), call.route, value.priority
        payload = target.input.encode(value.payload, f"the input of {target.named.name}", limits)
    else:
        payload = run.service.agent.output.encode(value, f"the result of {call.agent}", limits)
        directory, name, route, lane = run.runtime.directory, call.route[0], call.route[1:], None
        target = directory.cached(name) or await run.runtime.session.patiently(lambda: directory.next_on_route(name))
    if call.successor and (ending := await run.runtime.session.patiently(lambda: _earlier(run, target, payload))):
        return partial(Commit.hand_off_again, call=call, payload=payload, ending=ending)
    return partial(Commit.hand_off, call=call, payload=payload, target=target, route=route, lane=lane)


async def _earlier(run: Run, target: Target, payload: bytes) -> Ending | None:
    """After a rollback: the result of the old successors, if they were given what the new ones would be."""
    session, successor = run.runtime.session, run.call.successor or ""
    for first in await load(session, [successor]):
        [last] = [stored.call for stored in await follow_handoffs(session, [first])]
        places = [(keys.call(successor), keys.REQUEST), (keys.results(last.task_id, last.agent), last.message_id)]
        request, response = await session.store.pick(places)
        if request and response and first.call.agent == target.first.name and payload_of(request) == payload:
            return Ending(Outcome(State.COMPLETED, last.message_id, last.agent, 0), payload_of(response))
    return None
