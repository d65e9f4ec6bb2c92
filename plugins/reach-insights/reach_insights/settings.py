"""`[insights]` in reach.toml."""

from pydantic import Field, PositiveFloat

from reach_core import Settings


class Targets(Settings):
    """The seconds within which 95% of a lane's hops, and of its tasks, should finish."""

    high: PositiveFloat = 3
    normal: PositiveFloat = 30
    low: PositiveFloat = 600


class InsightsSettings(Settings):
    targets: Targets = Field(default_factory=Targets)
