"""What every receiver shares: one request at a time, within its rate, carrying the notices that gathered meanwhile."""

from __future__ import annotations

import asyncio
import logging
from abc import ABC, abstractmethod
from contextvars import ContextVar
from dataclasses import dataclass, field
from math import inf
from time import monotonic
from typing import TYPE_CHECKING, ClassVar

from pydantic import BaseModel
from pydantic_core import to_json

from reach_core import Notice
from reach_webhook.settings import ReceiverSettings

if TYPE_CHECKING:
    import httpx2

_GATHER_FOR = 0.05
_ANSWER_WITHIN = 20
_MARGIN = 1.05
"""The receiver's minute does not begin when ours does."""
_LONGEST_PAUSE = 3600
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
        self._waiting: dict[asyncio.Future[str | None], Notice] = {}
        self._sending: asyncio.Task[None] | None = None
        self._client: httpx2.AsyncClient | None = None
        self._next_at = 0.0
        self._refusal, self._paused_until = "", 0.0

    @abstractmethod
    def compose(self, notices: list[Notice]) -> Post:
        """The request for these notices, signed as of now."""

    def room(self, notices: list[Notice]) -> int:
        """How many of these, from the front, the next request takes."""
        return len(notices)

    def check(self, response: httpx2.Response) -> None:
        """Raise `NotAccepted` unless the receiver took the message."""
        status = response.status_code
        if status == 410:
            raise NotAccepted("HTTP 410: the receiver is gone, and gets no more requests from this worker", pause=inf)
        if not response.is_success:
            asked = response.headers.get("retry-after", "")
            pause = min(int(asked), _LONGEST_PAUSE) if asked.isdecimal() else 60 * (status == 429)
            raise NotAccepted(f"HTTP {status}", pause=pause)

    async def send(self, notice: Notice) -> None:
        problem = asyncio.get_running_loop().create_future()
        self._waiting[problem] = notice
        if not self._sending or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())
        try:
            if await problem:
                raise NotAccepted(problem.result())
        finally:
            self._waiting.pop(problem, None)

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
            waiters, notices = list(self._waiting), list(self._waiting.values())
            count, problem = len(notices), self._refusal
            if notices and monotonic() >= self._paused_until:
                count = self.room(notices)
                problem = await self._try(notices[:count])
            # After a refusal all go back together, to come again as the same message with the same id.
            for waiter in waiters if problem else waiters[:count]:
                if self._waiting.pop(waiter, None) and not waiter.done():
                    waiter.set_result(problem)

    async def _try(self, notices: list[Notice]) -> str:
        """Return what went wrong, if anything did."""
        try:
            self.check(await self._post(self.compose(notices)))
        except NotAccepted as refusal:
            self._refusal, self._paused_until = str(refusal), monotonic() + refusal.pause
            return self._refusal
        except Exception as error:  # its text may quote the URL
            return f"no answer from the receiver ({type(error).__name__})"
        finally:
            self._next_at = monotonic() + self._interval
        return ""

    async def _post(self, post: Post) -> httpx2.Response:
        import httpx2

        _posting.set(True)
        logging.getLogger("httpx2").addFilter(_is_not_ours)  # it logs each URL in full
        self._client = self._client or httpx2.AsyncClient(timeout=None, headers={"content-type": "application/json"})
        url = httpx2.URL(self._url.get_secret_value())
        url = url.copy_merge_params(post.query) if post.query else url
        async with asyncio.timeout(_ANSWER_WITHIN):
            return await self._client.post(url, content=post.body, headers=post.headers)


def _is_not_ours(record: logging.LogRecord) -> bool:
    return not _posting.get()
