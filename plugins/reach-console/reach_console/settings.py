"""`[console]` in `reach.toml`."""

import re
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator

from reach_core import Settings


class ConsoleSettings(Settings):
    host: str = Field("127.0.0.1", min_length=1)
    port: int = Field(8740, ge=0, le=65_535)
    token: SecretStr | None = None
    public_url: str | None = None
    link_lifetime: float = Field(3 * 86_400, gt=0, allow_inf_nan=False)

    @field_validator("token")
    @classmethod
    def _check_token(cls, token: SecretStr | None) -> SecretStr | None:
        if token is not None and not re.fullmatch(r"[!-~]{16,}", token.get_secret_value()):
            raise ValueError("must be 16 or more ASCII characters, without spaces")
        return token

    @field_validator("public_url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url and not re.fullmatch(r"https?://[^\s/?#@]+(/[\w.~-]+)*/?", url, re.ASCII):
            raise ValueError("must look like https://reach.example.com or http://10.0.0.5:8740/reach")
        return url

    @property
    def prefix(self) -> str:
        """The path that every link of the console starts with."""
        return urlsplit(self.public_url or "").path.rstrip("/")
