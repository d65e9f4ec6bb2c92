"""Passing a call's work to the next agent: the one it names, or the next on its route."""

from collections.abc import Callable
from functools import partial
from typing import Any

from reach_core.agents.agent import Handoff
from reach_core.agents.directory import Destination
from reach_core.calls.commit import Commit
from reach_core.calls.stored import follow_handoffs, load
from reach_core.calls.watcher import Finished
from reach_core.errors import LimitExceeded
from reach_core.protocol import keys
from reach_core.protocol.envelope import payload_of
from reach_core.protocol.records import Outcome
from reach_core.protocol.states import State
from reach_core.run.run import Run


async def pass_on(run: Run, value: Any) -> Callable[[Commit], None]:
    """Check the handoff, and return what writes it."""
    call, limits = run.call, run.runtime.config.limits
    if call.handoffs + 1 >= limits.tree_calls:
        raise LimitExceeded(f"the chain of handoffs is longer than limits.tree_calls = {limits.tree_calls:,}")
    if isinstance(value, Handoff):
        destination, route, lane = await run.find_agent(value.agent), call.route, value.priority
        payload = destination.input.encode(value.payload, f"the input of {destination.named.name}", limits)
    else:
        result = run.agent.output.encode(value, f"the result of {call.agent}", limits)
        directory, name, route, lane = run.runtime.directory, call.route[0], call.route[1:], None
        patiently = run.runtime.connection.patiently
        destination = directory.cached(name) or await patiently(lambda: directory.next_on_route(name))
        payload = destination.input_from(result, run.agent.output, limits)
    if call.successor and (
        earlier := await run.runtime.connection.patiently(lambda: _earlier(run, destination, payload))
    ):
        return partial(Commit.hand_off_again, call=call, payload=payload, earlier=earlier)
    return partial(Commit.hand_off, call=call, payload=payload, destination=destination, route=route, lane=lane)


async def _earlier(run: Run, destination: Destination, payload: bytes) -> Finished | None:
    """After a rollback: the result of the old successors, if they were given what the new ones would be."""
    connection, successor = run.runtime.connection, run.call.successor or ""
    for first in await load(connection, [successor]):
        [last] = [stored.call for stored in await follow_handoffs(connection, [first])]
        places = [(keys.call(successor), keys.REQUEST), (keys.results(last.task_id, last.agent), last.message_id)]
        request, response = await connection.store.pick(places)
        if request and response and first.call.agent == destination.first.name and payload_of(request) == payload:
            return Finished(Outcome(State.COMPLETED, last.message_id, last.agent, 0), payload_of(response))
    return None
