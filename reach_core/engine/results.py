"""Stored results, as the types that their readers expect."""

from typing import Any

from reach_core.agents.agent import Agent
from reach_core.agents.directory import AgentRef
from reach_core.engine.outcomes import Ending
from reach_core.errors import InvalidPayload
from reach_core.protocol import keys
from reach_core.protocol.codec import ANY
from reach_core.protocol.envelope import payload_of
from reach_core.storage import Store


async def read_results(store: Store, task_id: str, agent: AgentRef) -> dict[str, Any]:
    """Return them by message id, oldest call first. A call that handed off has the payload it passed on."""
    name, codec = (agent.name, agent.output) if isinstance(agent, Agent) else (agent, ANY)
    [record] = await store.read([keys.results(task_id, name)])
    results = {}
    for id in sorted(record):
        try:
            results[id] = codec.decode(payload_of(record[id]), f"the result of {name}")
        except InvalidPayload:  # a handoff's payload has the next agent's type
            results[id] = ANY.decode(payload_of(record[id]), f"the result of {name}")
    return results


def result_of(agent: AgentRef, ending: Ending) -> Any:
    """The result as the caller's type: the agent's if it was named by object, else plain JSON."""
    outcome = ending.outcome
    if ending.result is None:
        raise outcome.failure()
    codec = agent.result_from(outcome.agent) if isinstance(agent, Agent) else ANY
    return codec.decode(ending.result, f"the result of {outcome.agent}")
