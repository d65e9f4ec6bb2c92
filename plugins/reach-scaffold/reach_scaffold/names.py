"""Turns what a person typed into the names that a package needs."""

import re
from dataclasses import dataclass
from importlib.metadata import entry_points

from reach_core import Config, UsageError

_LONGEST = 40


@dataclass(frozen=True)
class Names:
    """`name` is what `reach.toml` and commands call the agent, adapter, escalator or observer."""

    kind: str
    name: str

    @property
    def distribution(self) -> str:
        return f"reach-{self.kind}-{self.name.replace('_', '-')}"

    @property
    def package(self) -> str:
        return self.distribution.replace("-", "_")

    @property
    def plugin(self) -> str:
        """The entry point, which also names the plugin's table. Adapters and escalators have no table of their own."""
        return self.name if self.kind in ("agent", "metrics") else f"{self.name}_{self.kind}"

    @property
    def camel(self) -> str:
        return "".join(word.capitalize() for word in re.split("[-_]", self.name))


def choose_names(kind: str, typed: str) -> Names:
    """Normalise the name, or raise `UsageError` if it cannot name a package or is taken."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[ .]+", "_", typed.strip()).lower()
    name = re.sub(f"^reach[-_]{kind}[-_]", "", name)
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name) or len(name) > _LONGEST:
        raise UsageError(
            f"{typed[:100]!r} cannot name a package: use up to {_LONGEST} ASCII letters and digits, starting with a "
            "letter, with '_' or '-' between words, as in word_count"
        )
    names = Names(kind, name)
    if names.plugin in {"core", *Config.model_fields}:
        raise UsageError(f"the core uses the name {name!r} itself: choose another")
    for point in entry_points(group="reach"):
        if names.plugin == point.name or names.package == point.module.partition(".")[0]:
            raise UsageError(f"a plugin named {point.name!r} is already installed: choose another name")
    return names
