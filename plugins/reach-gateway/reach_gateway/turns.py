"""Has the functions that share state take turns, by giving them one slot between them.

A call that waits for a proxy gives up that slot as it would any other, so they can call each other.
"""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from reach_core import Agent, Config, Reach
from reach_core.extend import Host

if TYPE_CHECKING:
    from reach_gateway.state import State


class AgentWithState(Agent[Any, Any]):
    def __init__(self, function: Callable[..., Any], state: State, **options: Any) -> None:
        self.state = state
        self._has_own_concurrency = "concurrency" in options
        self._unsaid_reason: str | None = None
        if state.changed:
            options.setdefault("concurrency", 1)
        super().__init__(function, **options)

    def may_take_turns(self, config: Config) -> bool:
        """Not if the user has given it a `concurrency` above 1."""
        own = self.options if self._has_own_concurrency else self.options.model_copy(update={"concurrency": 1})
        return config.options(self.name, own, None).concurrency == 1

    def take_turns(self, group: set[AgentWithState]) -> None:
        self.shared_slot = min(each.name for each in group)
        if not self._has_own_concurrency:
            self._unsaid_reason = next(
                f"{'it' if each is self else each.name} changes {where}"
                for each in (self, *group)
                for variable, where in each.state.changed.items()
                if variable in self.state.used
            )

    def explain_turns(self) -> None:
        """Once, at the first call, so that a command says nothing of agents that it does not run."""
        reason, self._unsaid_reason = self._unsaid_reason, None
        if reason:
            message = "%s runs one call at a time, since %s; set `concurrency` if its calls may share that"
            logging.getLogger("reach").warning(message, self.name, reason)


@asynccontextmanager
async def taking_turns(reach: Reach) -> AsyncIterator[None]:
    served = Host(reach).agents.values()
    agents = [agent for agent in served if isinstance(agent, AgentWithState) and agent.may_take_turns(reach.config)]
    for group in _sharing_state(agents):
        for agent in group:
            agent.take_turns(group)
    try:
        yield
    finally:
        for agent in agents:
            agent.shared_slot = None


def _sharing_state(agents: list[AgentWithState]) -> list[set[AgentWithState]]:
    """An agent has one slot, so if it shares something with each of two others, all three are in one group."""
    groups: list[set[AgentWithState]] = []
    for variable in {variable for agent in agents for variable in agent.state.changed}:
        users = {agent for agent in agents if variable in agent.state.used}
        joined = users.union(*(group for group in groups if group & users))
        groups = [*(group for group in groups if not group & users), joined]
    return groups
