"""What every receiver shares: one request at a time, within its rate, carrying the notices that gathered meanwhile."""

from __future__ import annotations

import asyncio
import logging
from abc import ABC, abstractmethod
from contextvars import ContextVar
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from math import inf
from time import monotonic, time
from typing import TYPE_CHECKING, ClassVar

from pydantic import BaseModel
from pydantic_core import to_json

from reach_core import Notice
from reach_webhook.settings import ReceiverSettings

if TYPE_CHECKING:
    import httpx2

_GATHER_FOR = 0.05
"""How long the first notice waits for others that could share its request."""
_ANSWER_WITHIN = 20
_MARGIN = 1.05
"""Requests are spaced a little wider than the rate allows, since delays on the way can bunch them."""
_OVERLOADED = (429, 502, 504)
"""The statuses after which Standard Webhooks asks a sender to slow down."""
_USUAL_PAUSE = 60
_LONGEST_PAUSE = 3600
_Delivery = asyncio.Future[str | None]
"""Ends with what went wrong, or with `None` once its notice is accepted."""
_posting: ContextVar[bool] = ContextVar("reach_webhook_posting", default=False)


class NotAccepted(Exception):
    """`pause` is how long the receiver wants to be left alone. The message is logged, so it holds no URL."""

    def __init__(self, message: str, *, pause: float = 0) -> None:
        super().__init__(message)
        self.pause = pause


@dataclass
class Post:
    body: bytes
    headers: dict[str, str] = field(default_factory=dict)
    query: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, message: object) -> Post:
        return cls(to_json(message))


class Sender(ABC):
    name: ClassVar[str]
    Settings: ClassVar[type[BaseModel]]
    requests_per_minute: ClassVar[float]

    def __init__(self, settings: ReceiverSettings) -> None:
        self._url = settings.url
        self._interval = _MARGIN * 60 / (settings.requests_per_minute or self.requests_per_minute)
        self._waiting: dict[_Delivery, Notice] = {}
        self._sending: asyncio.Task[None] | None = None
        self._client: httpx2.AsyncClient | None = None
        self._next_at = 0.0
        self._paused_until = 0.0
        self._reason_for_pause = ""

    @abstractmethod
    def compose(self, notices: list[Notice]) -> Post:
        """The request for these notices, signed as of now."""

    def batch_size(self, notices: list[Notice]) -> int:
        """How many of these, from the front, the next request takes."""
        return len(notices)

    def check(self, response: httpx2.Response) -> None:
        """Raise `NotAccepted` unless the receiver took the message."""
        status = response.status_code
        if status == 410:
            raise NotAccepted("HTTP 410: the receiver is gone, and gets no more requests from this worker", pause=inf)
        if not response.is_success:
            pause = _retry_after(response.headers.get("retry-after", ""))
            if pause is None:
                pause = _USUAL_PAUSE if status in _OVERLOADED else 0
            raise NotAccepted(f"HTTP {status}", pause=min(pause, _LONGEST_PAUSE))

    async def send(self, notice: Notice) -> None:
        delivery: _Delivery = asyncio.get_running_loop().create_future()
        self._waiting[delivery] = notice
        if not self._sending or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())
        try:
            if problem := await delivery:
                raise NotAccepted(problem)
        finally:
            self._waiting.pop(delivery, None)

    async def close(self) -> None:
        if self._sending:
            self._sending.cancel()
            await asyncio.wait([self._sending])
        if self._client:
            await self._client.aclose()

    async def _send_all(self) -> None:
        await asyncio.sleep(_GATHER_FOR)
        while self._waiting:
            await asyncio.sleep(self._next_at - monotonic())
            if self._waiting:  # every sender may have been cancelled meanwhile
                await self._send_next()

    async def _send_next(self) -> None:
        deliveries, notices = list(self._waiting), list(self._waiting.values())
        count = self.batch_size(notices)
        is_paused = monotonic() < self._paused_until
        problem = self._reason_for_pause if is_paused else await self._try(notices[:count])
        # A refusal fails every waiting notice, sent or not. They are then retried together, so they form the same
        # batches again, and a digest keeps the id by which its receiver recognises a repeat.
        for delivery in deliveries if problem else deliveries[:count]:
            self._waiting.pop(delivery, None)
            if not delivery.done():
                delivery.set_result(problem)

    async def _try(self, notices: list[Notice]) -> str | None:
        """Return what went wrong, if anything did."""
        try:
            self.check(await self._post(self.compose(notices)))
        except NotAccepted as refusal:
            self._paused_until = monotonic() + refusal.pause
            self._reason_for_pause = str(refusal)
            return str(refusal)
        except Exception as error:  # its text may quote the URL
            return f"no answer from the receiver ({type(error).__name__})"
        finally:
            self._next_at = monotonic() + self._interval
        return None

    async def _post(self, post: Post) -> httpx2.Response:
        import httpx2

        _posting.set(True)
        logging.getLogger("httpx2").addFilter(_is_not_ours)  # it logs each URL in full
        self._client = self._client or _new_client()
        url = httpx2.URL(self._url.get_secret_value())
        url = url.copy_merge_params(post.query) if post.query else url
        async with asyncio.timeout(_ANSWER_WITHIN):
            return await self._client.post(url, content=post.body, headers=post.headers)


def _new_client() -> httpx2.AsyncClient:
    import httpx2

    try:
        return httpx2.AsyncClient(timeout=None, headers={"content-type": "application/json"})
    except ValueError:  # its text quotes the proxy's URL
        raise NotAccepted(
            "ALL_PROXY, HTTPS_PROXY or HTTP_PROXY names an unknown kind of proxy: write socks:// as socks5://"
        ) from None


def _retry_after(header: str) -> float | None:
    """The seconds that a `Retry-After` asks for, as a number or as a date."""
    if header.isdecimal():
        return float(header)
    date = parsedate_tz(header)
    return max(0, mktime_tz(date) - time()) if date else None


def _is_not_ours(record: logging.LogRecord) -> bool:
    return not _posting.get()
