"""`[prometheus]` in reach.toml."""

from pydantic import Field

from reach_core import Settings


class PrometheusSettings(Settings):
    host: str = Field("127.0.0.1", min_length=1)
    port: int = Field(9464, ge=1, le=65_535)
    directory: str = ".reach/prometheus"
    """Where the processes of one machine keep their counts."""
