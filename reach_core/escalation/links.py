"""Grants: the signed part of a notice's link, which lets its holder act on one call until it expires."""

import hmac
import secrets

from reach_core.config import Config
from reach_core.engine.session import Session
from reach_core.protocol import keys
from reach_core.storage import Change, Equals, Put

_FIELD = "links"
_LIFETIME = 3 * 86_400


class Links:
    def __init__(self, session: Session, config: Config) -> None:
        self._session = session
        self._console = config.sections.get("console", {})

    async def url(self, message_id: str | None) -> str | None:
        """Where a person acts on the call, or `None` without `[console] public_url`."""
        base = str(self._console.get("public_url") or "").rstrip("/")
        if not base or not message_id:
            return base or None
        return f"{base}/review/{message_id}?grant={await self.sign(message_id)}"

    async def sign(self, message_id: str, *, lifetime: float | None = None) -> str:
        """Make a grant, which lasts for `[console] link_lifetime` unless `lifetime` is given."""
        if not (secret := await self._secret()):
            fresh = Put(keys.SECRETS, {_FIELD: secrets.token_hex(32).encode()})
            await self._session.send_now(Change([Equals(keys.SECRETS, _FIELD, None)], [fresh], []))
            return await self.sign(message_id, lifetime=lifetime)
        await self._session.set_clock()
        if lifetime is None:
            lifetime = float(self._console.get("link_lifetime", _LIFETIME))
        return _grant(secret, message_id, str(int(self._session.now() + lifetime)))

    async def verify(self, message_id: str, grant: str) -> bool:
        expiry, secret = grant.partition(".")[0], await self._secret()
        if not secret or not grant.isascii() or not hmac.compare_digest(grant, _grant(secret, message_id, expiry)):
            return False
        await self._session.set_clock()
        return int(expiry) > self._session.now()

    async def _secret(self) -> bytes | None:
        [secret] = await self._session.store.pick([(keys.SECRETS, _FIELD)])
        return secret


def _grant(secret: bytes, message_id: str, expiry: str) -> str:
    return f"{expiry}.{hmac.digest(secret, f'{message_id}.{expiry}'.encode(), 'sha256').hex()[:40]}"
