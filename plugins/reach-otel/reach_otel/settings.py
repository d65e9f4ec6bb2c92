"""`[otel]` in reach.toml. What it leaves out comes from the standard `OTEL_*` variables."""

from pydantic import Field

from reach_core import Settings


class OtelSettings(Settings):
    endpoint: str | None = Field(None, pattern=r"^https?://[^/]", repr=False)
    """The receiver's OTLP/HTTP address, with or without `/v1/traces`."""
    service_name: str | None = None
    capture_content: bool = False
    """Whether to send prompts, answers, what tools are given and give, and the reasons for failures."""
