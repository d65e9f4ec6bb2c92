"""Which agents run in an evaluation, and which come from the recording."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from reach_core import Agent, Config, Lane, Profile, pipeline
from reach_core.extend import versions_of
from reach_eval.recording import RecordedCall


class Absent(Agent[Any, Any]):
    """Stands for an agent whose code is not here. Its calls can only come from the recording."""

    def __init__(self, name: str, **described: Any) -> None:
        super().__init__(_never, name=name, input=Any, output=Any, **described)


def absent_agents(
    installed: Mapping[str, Agent[Any, Any]], called: Iterable[str], published: Iterable[Profile]
) -> list[Agent[Any, Any]]:
    """Stand-ins for the agents that recordings have called or workers have published, and that are not installed."""
    agents: dict[str, Agent[Any, Any]] = {name: Absent(name) for name in called}
    for each in published:
        schemas = {"input_schema": each.input_schema, "output_schema": each.output_schema}
        absent = Absent(each.name, description=each.description, **schemas)
        agents[each.name] = pipeline(each.name, *each.stages, description=each.description) if each.stages else absent
    groups = tuple(f"{name}." for name, agent in installed.items() if agent.discover)
    return [agent for name, agent in agents.items() if name not in installed and not name.startswith(groups)]


class Rules:
    def __init__(self, agents: Mapping[str, Agent[Any, Any]], config: Config, allowed: Collection[str]) -> None:
        self.agents = agents
        self.allowed = allowed
        self._config = config
        self._versions: dict[str, dict[Lane, str]] = {}

    def why_unsafe(self, agent: Agent[Any, Any], lane: Lane) -> str | None:
        """Why running the agent's function counts as a side effect. `None` if it does not, or is allowed."""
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
