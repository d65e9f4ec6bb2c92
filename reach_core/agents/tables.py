"""Finds an `[agents.X]` or `[tags.X]` whose name is wrong, and whose limits would therefore apply to nothing.

One `reach.toml` may serve several programs, so an unknown name is no mistake in itself. It is taken for one only if it
resembles the name of an agent that is at hand, or of such an agent's tag.
"""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

from reach_core.agents.agent import Agent
from reach_core.config import Config, near_miss
from reach_core.errors import ConfigError

_FOR_RUNNING = {
    *("concurrency", "timeout", "retries", "backoff", "on_exhausted", "repeatable"),
    *("model", "temperature", "model_timeout", "max_output_tokens"),
}
"""Options that only the agent whose code runs can obey."""


class Misspelling(NamedTuple):
    table: str
    name: str
    meant: str
    """The heading of the table that was probably meant."""

    def __str__(self) -> str:
        return (
            f"[{self.table}.{self.name}] applies to no known agent (did you mean {self.meant}?); "
            f'if it is for another program, set served_elsewhere = ["{self.name}"]'
        )


def misspellings(config: Config, agents: Collection[Agent[Any, Any]]) -> list[Misspelling]:
    """The tables that seem to be meant for these agents, and miss them. Other agents may yet account for them."""
    layers = [config.defaults, *config.agents.values(), *(agent.options for agent in agents)]
    known = {"agents": {agent.name for agent in agents}, "tags": {tag for options in layers for tag in options.tags}}
    groups = tuple(f"{agent.name}." for agent in agents if agent.discover)  # these check their own inner names
    return [
        Misspelling(table, name, meant)
        for table, written in (("agents", config.agents), ("tags", config.tags))
        for name in written
        if name not in known[table] and name not in config.served_elsewhere and not name.startswith(groups)
        if (meant := _meant(table, name, known))
    ]


def check_pipeline_tables(config: Config, agents: Collection[Agent[Any, Any]]) -> None:
    """A pipeline has no call of its own, so such options in its table would be lost just as under a wrong name."""
    for agent in agents:
        table = config.agents.get(agent.name)
        if agent.stages and table and (lost := sorted(table.model_fields_set & _FOR_RUNNING)):
            raise ConfigError(
                f"configuration: [agents.{agent.name}] sets {', '.join(lost)}, which a pipeline does not pass on: "
                "use the tables of its stages"
            )


def _meant(table: str, name: str, known: dict[str, set[str]]) -> str | None:
    other_table = "tags" if table == "agents" else "agents"
    if name in known[other_table]:
        return f"[{other_table}.{name}]"
    if similar := _similar(name, known[table]):
        return repr(similar)
    if similar := _similar(name, known[other_table]):
        return f"[{other_table}.{similar}]"
    return None


def _similar(name: str, known: Collection[str]) -> str | None:
    """A name that differs by a slip of the pen, or by whole words, as `look_up` does from `look_up_agent`."""
    words = _words(name)
    sharing_words = (each for each in sorted(known) if _words(each) <= words or words <= _words(each))
    return near_miss(name, known) or next(sharing_words, None)


def _words(name: str) -> set[str]:
    """Words end at punctuation, and where a capital follows a small letter."""
    return {word.lower() for word in re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", name)}
