"""Statistics, version comparison and health checks. Names load on first use, so that `reach --help` stays quick."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reach_insights import units
    from reach_insights.figures import Calls, Models, Tasks
    from reach_insights.histogram import Percentiles
    from reach_insights.stats import AgentStats, LaneStats, PipelineStats, Point, Stats, read_stats

__all__ = [
    "AgentStats",
    "Calls",
    "LaneStats",
    "Models",
    "Percentiles",
    "PipelineStats",
    "Point",
    "Stats",
    "Tasks",
    "read_stats",
    "units",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name == "units":
            return import_module(f"{__name__}.units")
        return getattr(import_module(f"{__name__}.stats"), name)
