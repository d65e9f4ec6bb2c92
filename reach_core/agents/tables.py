"""Finds an `[agents.X]` or `[tags.X]` whose name is misspelt, and whose limits would therefore apply to nothing.

One `reach.toml` may serve several programs, so an unknown name is no mistake in itself. It is taken for one only if it
is nearly the name of an agent that is served here, or of such an agent's tag.
"""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Any, NamedTuple

from reach_core.agents.agent import Agent
from reach_core.config import Config


class Misspelling(NamedTuple):
    table: str
    name: str
    meant: str

    def __str__(self) -> str:
        return (
            f"[{self.table}.{self.name}] applies to no known agent (did you mean {self.meant!r}?); "
            f'if it is for another program, set served_elsewhere = ["{self.name}"]'
        )


def misspellings(config: Config, served: Collection[Agent[Any, Any]]) -> list[Misspelling]:
    """The tables whose names are near misses. Agents that are not served here may yet account for them."""
    layers = [config.defaults, *config.agents.values(), *(agent.options for agent in served)]
    names = {agent.name for agent in served}
    tags = {tag for options in layers for tag in options.tags}
    groups = tuple(f"{agent.name}." for agent in served if agent.discover)  # these check their own inner names
    return [
        Misspelling(table, name, meant)
        for table, written, known in (("agents", config.agents, names), ("tags", config.tags, tags))
        for name in written
        if name not in known and name not in config.served_elsewhere and not name.startswith(groups)
        if (meant := _near_miss(name, known))
    ]


def _near_miss(name: str, known: Iterable[str]) -> str | None:
    """Stricter than `suggest`, which would take `translate` for `transcribe`: about one slip in four letters."""
    by_lower_case = {each.lower(): each for each in sorted(known)}
    close = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.75 if len(name) > 3 else 0.66)
    return by_lower_case[close[0]] if close else None
