"""Which agents run in an evaluation, and which come from the recording."""

from collections.abc import Collection, Mapping
from typing import Any

from reach_core import Agent, Config, Lane
from reach_core.extend import versions_of
from reach_eval.recording import RecordedCall


class Absent(Agent[Any, Any]):
    """Stands for an agent whose code is not here. Its calls can only come from the recording."""

    def __init__(self, name: str, **described: Any) -> None:
        super().__init__(_never, name=name, input=Any, output=Any, **described)


class Rules:
    def __init__(self, agents: Mapping[str, Agent[Any, Any]], config: Config, allowed: Collection[str]) -> None:
        self.agents = agents
        self.allowed = allowed
        self._config = config
        self._versions: dict[str, dict[Lane, str]] = {}

    def needs_leave(self, agent: Agent[Any, Any], lane: Lane) -> str | None:
        """What makes the agent's own function a side effect, unless it is allowed."""
        options = self._config.options(agent.name, agent.options, lane)
        if agent.name in self.allowed:
            return None
        if agent.is_wrapped:
            return "is wrapped"
        if options.approval:
            return "needs approval"
        return None if options.repeatable else "is not repeatable"

    def has_changed(self, recorded: RecordedCall) -> bool:
        call, agent = recorded.call, self.agents.get(recorded.call.agent)
        if not agent or isinstance(agent, Absent) or not call.version:
            return False
        if agent.name not in self._versions:
            self._versions[agent.name] = versions_of(agent, self._config)
        return self._versions[agent.name][call.lane] != call.version

    def runs_again(self, recorded: RecordedCall) -> bool:
        """Whether the call, or one beneath it, has changed, and either asked a model or is allowed."""
        return any(
            (each.uses_complete or each.sends_own_requests or each.call.agent in self.allowed)
            and self.has_changed(each)
            for each in recorded.with_descendants()
        )


def _never(input: Any = None) -> Any:
    raise AssertionError("the gate lets no absent agent run")
