"""The `[redis]` table of `reach.toml`."""

from pathlib import Path

from pydantic import Field

from reach_core import Settings


class RedisSettings(Settings):
    """The README describes each key."""

    allow_data_loss: bool = False
    timeout: float = Field(10, gt=0)
    password_env: str | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    sentinels: tuple[str, ...] = ()
    sentinel_username: str | None = None
    sentinel_password_env: str | None = None
