"""Stored results, as the types that their readers expect."""

from typing import Any

from reach_core.agents.agent import Agent
from reach_core.agents.directory import AgentRef
from reach_core.engine.outcomes import Ending
from reach_core.engine.session import Session
from reach_core.engine.stored import load_task
from reach_core.errors import InvalidPayload
from reach_core.protocol import keys
from reach_core.protocol.codec import ANY
from reach_core.protocol.envelope import payload_of
from reach_core.protocol.records import read_entry
from reach_core.protocol.states import State


async def read_results(session: Session, task_id: str, agent: AgentRef) -> dict[str, Any]:
    """Return them by message id, oldest call first. A call that handed off has the payload it passed on."""
    name, codec = (agent.name, agent.output) if isinstance(agent, Agent) else (agent, ANY)
    [record] = await session.store.read([keys.results(task_id, name)])
    results = {}
    for id in sorted(record.keys() - await _replaced(session, task_id)):
        try:
            results[id] = codec.decode(payload_of(record[id]), f"the result of {name}")
        except InvalidPayload:  # a handoff's payload has the next agent's type
            results[id] = ANY.decode(payload_of(record[id]), f"the result of {name}")
    return results


async def _replaced(session: Session, task_id: str) -> set[str]:
    """The calls that an edit or a rollback has left behind: nobody has asked for them since."""
    [redone] = await session.store.pick([(keys.call(task_id), keys.REDONE)])
    if not redone:
        return set()
    await session.flush()  # a call that is running here may just have kept some
    calls = {stored.call.message_id: stored.call for stored in await load_task(session, task_id)}
    changed = [call for call in calls.values() if call.changed_in]
    replaced: set[str] = set()
    for call, journal in zip(changed, await session.read([keys.journal(c.message_id) for c in changed]), strict=True):
        replaced |= {e.child for e in map(read_entry, journal.values()) if e.child and e.edition < call.changed_in}
    for id, call in calls.items():
        before = calls.get(call.predecessor or "")
        passed_over = before and (before.successor != id or before.state is not State.COMPLETED)
        if passed_over or call.parent_message_id in replaced or call.predecessor in replaced:
            replaced.add(id)
    return replaced


def result_of(agent: AgentRef, ending: Ending) -> Any:
    """The result as the caller's type: the agent's if it was named by object, else plain JSON."""
    outcome = ending.outcome
    if ending.result is None:
        raise outcome.failure()
    codec = agent.result_from(outcome.agent) if isinstance(agent, Agent) else ANY
    return codec.decode(ending.result, f"the result of {outcome.agent}")
