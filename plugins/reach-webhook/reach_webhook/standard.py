"""Standard Webhooks, for a receiver that is a program."""

import hmac
import time
from base64 import b64decode, b64encode
from datetime import UTC, datetime
from hashlib import sha256
from itertools import accumulate, takewhile
from typing import Any, ClassVar

from pydantic import BaseModel, SecretStr, field_validator
from pydantic_core import to_json

from reach_core import Notice
from reach_webhook.sender import Post, Sender
from reach_webhook.settings import SignedSettings

_FLOOD = 10
"""Up to so many waiting notices go one by one."""
_DIGEST_BYTES = 19_000


class StandardSettings(SignedSettings):
    @field_validator("secret")
    @classmethod
    def _is_a_key(cls, secret: SecretStr) -> SecretStr:
        try:
            if _key(secret):
                return secret
        except ValueError:
            pass
        raise ValueError("it should be whsec_ and a key in base64: make one with `openssl rand -base64 32`")


class StandardWebhook(Sender):
    """Posts each notice as JSON, signed as Standard Webhooks specifies."""

    name = "webhook"
    Settings: ClassVar[type[BaseModel]] = StandardSettings
    requests_per_minute = 600

    def __init__(self, settings: StandardSettings) -> None:
        super().__init__(settings)
        self._secret = settings.secret

    def room(self, notices: list[Notice]) -> int:
        if len(notices) <= _FLOOD:
            return 1
        sizes = accumulate(len(to_json(_fields(notice))) + 1 for notice in notices)
        return max(1, len(list(takewhile(lambda size: size < _DIGEST_BYTES, sizes))))

    def compose(self, notices: list[Notice]) -> Post:
        first, *others = notices = sorted(notices, key=lambda notice: notice.id)
        id, kind, data = first.id, "reach.notice", _fields(first)
        if others:
            id = "digest_" + sha256(" ".join(notice.id for notice in notices).encode()).hexdigest()[:32]
            kind, data = "reach.digest", {"notices": [_fields(notice) for notice in notices]}
        post = Post.of({"type": kind, "timestamp": datetime.fromtimestamp(first.created_at, UTC), "data": data})
        post.headers = {"webhook-id": id, "webhook-timestamp": (now := str(int(time.time())))}
        if self._secret:
            signature = hmac.digest(_key(self._secret), f"{id}.{now}.".encode() + post.body, "sha256")
            post.headers["webhook-signature"] = f"v1,{b64encode(signature).decode()}"
        return post


def _fields(notice: Notice) -> dict[str, Any]:
    return {name: getattr(notice, name) for name in notice.__struct_fields__}


def _key(secret: SecretStr) -> bytes:
    text = secret.get_secret_value().removeprefix("whsec_")
    return b64decode(text + "=" * (-len(text) % 4), validate=True)
