"""The keys of an `[escalation.X]` table. A webhook's URL is a secret, so no message here repeats a value."""

import os
from typing import Any
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator, model_validator

from reach_core import Settings


class ReceiverSettings(Settings):
    url: SecretStr
    url_env: str | None = None
    requests_per_minute: float | None = Field(None, gt=0)

    @model_validator(mode="before")
    @classmethod
    def _from_the_environment(cls, table: dict[str, Any]) -> dict[str, Any]:
        for key in {"url", "secret"} & cls.model_fields.keys():
            if variable := table.get(f"{key}_env"):
                if key in table:
                    raise ValueError(f"set {key} or {key}_env, not both")
                if not (value := os.environ.get(str(variable), "").strip()):
                    raise ValueError(f"the environment variable that {key}_env names is not set")
                table = {**table, key: value}
        return table

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: SecretStr) -> SecretStr:
        try:
            parts = urlsplit(url.get_secret_value())
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
                return url
        except ValueError:
            pass
        raise ValueError("it should be a whole URL that begins with https:// or http://")


class SignedSettings(ReceiverSettings):
    secret: SecretStr | None = None
    secret_env: str | None = None


class ChatSettings(ReceiverSettings):
    keyword: str = Field("Agent-Reach", min_length=1, max_length=50)
    """Begins every message, which satisfies a bot that demands a keyword."""


class SignedChatSettings(SignedSettings, ChatSettings):
    pass
