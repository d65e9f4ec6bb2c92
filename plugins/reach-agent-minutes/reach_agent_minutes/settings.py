"""`[minutes]` in `reach.toml`."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, HttpUrl, field_validator

from reach_core import Settings


class MinutesSettings(Settings):
    documents: Path | None = None
    passages: Annotated[int, Field(ge=1, le=20)] = 3
    folder: Path | None = None
    url: HttpUrl | None = Field(default=None, repr=False)
    token_env: str | None = None

    @field_validator("url")
    @classmethod
    def _refuse_credentials(cls, url: HttpUrl | None) -> HttpUrl | None:
        if url and (url.username or url.password):
            raise ValueError("a user and password in the URL are not supported; use token_env")
        return url
