"""Stored results, as the types that their readers expect."""

from typing import Any

from reach_core.agents.agent import Agent
from reach_core.agents.directory import AgentRef
from reach_core.calls.connection import Connection
from reach_core.calls.stored import load_task
from reach_core.calls.watcher import Finished
from reach_core.errors import InvalidPayload
from reach_core.protocol import keys
from reach_core.protocol.codec import ANY
from reach_core.protocol.envelope import payload_of
from reach_core.protocol.journal import read_entries
from reach_core.protocol.states import State


async def read_results(connection: Connection, task_id: str, agent: AgentRef) -> dict[str, Any]:
    """Return them by message id, oldest call first. A call that handed off has the payload it passed on."""
    name, codec = (agent.name, agent.output) if isinstance(agent, Agent) else (agent, ANY)
    [record] = await connection.store.read([keys.results(task_id, name)])
    results = {}
    for id in sorted(record.keys() - await replaced_calls(connection, task_id)):
        try:
            results[id] = codec.decode(payload_of(record[id]), f"the result of {name}")
        except InvalidPayload:  # a handoff's payload has the next agent's type
            results[id] = ANY.decode(payload_of(record[id]), f"the result of {name}")
    return results


async def replaced_calls(connection: Connection, task_id: str) -> set[str]:
    """The calls that an edit or a rollback has left behind: nobody has asked for them since."""
    [redone] = await connection.store.pick([(keys.call(task_id), keys.REDONE)])
    if not redone:
        return set()
    await connection.flush()  # a call that is running here may just have matched some of its earlier children
    calls = {stored.call.message_id: stored.call for stored in await load_task(connection, task_id)}
    changed = [call for call in calls.values() if call.changed_in]
    replaced: set[str] = set()
    for call, journal in zip(
        changed, await connection.read([keys.journal(c.message_id) for c in changed]), strict=True
    ):
        replaced |= {e.child for e in read_entries(journal) if e.child and e.edition < call.changed_in}
    for id, call in calls.items():
        before = calls.get(call.predecessor or "")
        passed_over = before and (before.successor != id or before.state is not State.COMPLETED)
        if passed_over or call.parent_message_id in replaced or call.predecessor in replaced:
            replaced.add(id)
    return replaced


def result_of(agent: AgentRef, finished: Finished) -> Any:
    """The result as the caller's type: the agent's if it was named by object, else plain JSON."""
    outcome = finished.outcome
    if finished.result is None:
        raise outcome.failure()
    codec = agent.result_from(outcome.agent) if isinstance(agent, Agent) else ANY
    return codec.decode(finished.result, f"the result of {outcome.agent}")
