"""`[console]` in `reach.toml`."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, field_validator

from reach_console.webhooks import PLACE
from reach_core import Settings


def _check_secret(secret: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]{16,}", secret.get_secret_value()):
        raise ValueError("must be 16 or more ASCII characters, without spaces")
    return secret


def _check_template(template: str) -> str:
    rest, places = PLACE.subn("", template)
    if not places or "{" in rest or "}" in rest:
        raise ValueError("must name a place in the request, as in {body.order.id}, {header.NAME} or {query.NAME}")
    return template


Secret = Annotated[SecretStr, AfterValidator(_check_secret)]
Template = Annotated[str, AfterValidator(_check_template)]


class Webhook(Settings):
    """`[console.webhooks.NAME]`."""

    agent: str
    signal: str
    task_key: Template
    signal_key: Template
    secret: Secret | None = None
    """The console does not start without it. Workers read this table too, and need not know it."""


class ConsoleSettings(Settings):
    host: str = Field("127.0.0.1", min_length=1)
    port: int = Field(8740, ge=0, le=65_535)
    token: Secret | None = None
    public_url: str | None = None
    link_lifetime: float = Field(3 * 86_400, gt=0, allow_inf_nan=False)
    webhooks: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], Webhook] = Field(default_factory=dict)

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
