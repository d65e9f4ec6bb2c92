"""Grants: the signed part of a notice's link, which lets its holder act on one call until it expires."""

import hmac
import secrets

from reach_console.settings import ConsoleSettings
from reach_core import Notice, Reach
from reach_core.extend import Host, keys
from reach_core.storage import Change, Equals, Put

_FIELD = "links"


class Links:
    def __init__(self, reach: Reach) -> None:
        self._reach = reach
        self._host = Host(reach)
        self._settings = reach.config.section("console", ConsoleSettings)

    async def url(self, notice: Notice) -> str | None:
        """Where a person acts on the notice's call, or `None` without `[console] public_url`."""
        base, message_id = (self._settings.public_url or "").rstrip("/"), notice.message_id
        if not base or not message_id:
            return base or None
        return f"{base}/review/{message_id}?grant={await self.sign(message_id)}"

    async def sign(self, message_id: str, *, lifetime: float | None = None) -> str:
        """Make a grant, which lasts for `[console] link_lifetime` unless `lifetime` is given."""
        if not (secret := await self._secret()):
            fresh = Put(keys.SECRETS, {_FIELD: secrets.token_hex(32).encode()})
            await self._host.apply(Change([Equals(keys.SECRETS, _FIELD, None)], [fresh], []))
            return await self.sign(message_id, lifetime=lifetime)
        if lifetime is None:
            lifetime = self._settings.link_lifetime
        return _grant(secret, message_id, str(int(await self._reach.overview.now() + lifetime)))

    async def verify(self, message_id: str, grant: str) -> bool:
        expiry, secret = grant.partition(".")[0], await self._secret()
        if not secret or not grant.isascii() or not hmac.compare_digest(grant, _grant(secret, message_id, expiry)):
            return False
        return int(expiry) > await self._reach.overview.now()

    async def _secret(self) -> bytes | None:
        [secret] = await self._host.store.pick([(keys.SECRETS, _FIELD)])
        return secret


def _grant(secret: bytes, message_id: str, expiry: str) -> str:
    return f"{expiry}.{hmac.digest(secret, f'{message_id}.{expiry}'.encode(), 'sha256').hex()[:40]}"
