"""The hooks this package implements."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from reach_core import hookimpl

if TYPE_CHECKING:
    from reach_core import Config, Observer


@hookimpl
def reach_metrics(config: Config) -> list[Observer]:
    has_endpoint = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")
    if not ("otel" in config.sections or has_endpoint) or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return []
    from reach_otel.observer import OtelObserver

    return [OtelObserver(config)]
