"""The hooks this package implements."""

from __future__ import annotations

from typing import TYPE_CHECKING

from reach_core import hookimpl

if TYPE_CHECKING:
    from reach_core import Config, Observer


@hookimpl
def reach_metrics(config: Config) -> list[Observer]:
    if "prometheus" not in config.sections:
        return []
    from reach_prometheus.observer import PrometheusObserver

    return [PrometheusObserver(config)]
