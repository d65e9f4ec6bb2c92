"""Standard Webhooks, for a receiver that is a program."""

import hmac
import time
from base64 import b64decode, b64encode
from bisect import bisect_left
from datetime import UTC, datetime
from hashlib import sha256
from itertools import accumulate
from typing import Any, ClassVar

from pydantic import BaseModel, SecretStr, field_validator
from pydantic_core import to_json

from reach_core import Notice
from reach_webhook.sender import Post, Sender
from reach_webhook.settings import SignedSettings

_FLOOD = 10
"""Up to so many waiting notices go one by one."""
_DIGEST_BYTES = 19_000
_SHORTEST_KEY = 24
"""In bytes, as the specification demands."""


class StandardSettings(SignedSettings):
    @field_validator("secret")
    @classmethod
    def _is_a_key(cls, secret: SecretStr) -> SecretStr:
        try:
            key = _key(secret)
        except ValueError:
            key = b""
        if len(key) < _SHORTEST_KEY:
            raise ValueError(
                f"it should be whsec_ and a key of {_SHORTEST_KEY} bytes or more in base64: "
                "make one with `openssl rand -base64 32`"
            )
        return secret


class StandardWebhook(Sender):
    """Posts each notice as JSON, signed as Standard Webhooks specifies."""

    name = "webhook"
    Settings: ClassVar[type[BaseModel]] = StandardSettings
    requests_per_minute = 600

    def __init__(self, settings: StandardSettings) -> None:
        super().__init__(settings)
        self._secret = settings.secret

    def batch_size(self, notices: list[Notice]) -> int:
        if len(notices) <= _FLOOD:
            return 1
        running_sizes = list(accumulate(len(to_json(_fields(notice))) + len(",") for notice in notices))
        return max(1, bisect_left(running_sizes, _DIGEST_BYTES))

    def compose(self, notices: list[Notice]) -> Post:
        notices = sorted(notices, key=lambda notice: notice.id)  # so that the same notices give the same id and body
        first = notices[0]
        if len(notices) == 1:
            id, kind, data = first.id, "reach.notice", _fields(first)
        else:
            id = "digest_" + sha256(" ".join(notice.id for notice in notices).encode()).hexdigest()[:32]
            kind, data = "reach.digest", {"notices": [_fields(notice) for notice in notices]}
        post = Post.of({"type": kind, "timestamp": datetime.fromtimestamp(first.created_at, UTC), "data": data})
        now = str(int(time.time()))
        post.headers = {"webhook-id": id, "webhook-timestamp": now}
        if self._secret:
            signature = hmac.digest(_key(self._secret), f"{id}.{now}.".encode() + post.body, "sha256")
            post.headers["webhook-signature"] = f"v1,{b64encode(signature).decode()}"
        return post


def _fields(notice: Notice) -> dict[str, Any]:
    return {name: getattr(notice, name) for name in notice.__struct_fields__}


def _key(secret: SecretStr) -> bytes:
    text = secret.get_secret_value().removeprefix("whsec_")
    padding = "=" * (-len(text) % 4)  # some tools leave it off
    return b64decode(text + padding, validate=True)
