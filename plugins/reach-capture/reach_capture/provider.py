"""Passes a command's requests on to its table's server, with the real key.

The token is good for model requests alone: it opens none of the account's files, batches or settings.
"""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

import httpx2

from reach_capture.keys import Keys
from reach_capture.replies import PROTOCOLS
from reach_capture.round_trip import RoundTrip
from reach_capture.sending import send_async
from reach_capture.service import Capture
from reach_core import Context, HTTPAdapter

_FREE = {("GET", "/models"), ("POST", "/messages/count_tokens"), ("POST", "/responses/input_tokens")}
_PASSED_ON = {"accept", "content-type", "user-agent", "anthropic-version", "anthropic-beta", "openai-beta"}
_ACCOUNT_HEADERS = {"openai-organization", "openai-project"}
"""Passed on only to the provider's own host, since they name an account there."""
_NOT_PASSED_BACK = {"connection", "keep-alive", "content-encoding", "content-length", "transfer-encoding", "set-cookie"}


class Refused(Exception):
    """A request that the endpoint answers itself, with an error that both SDKs can read."""

    def __init__(self, status: int, message: str) -> None:
        self.status = status
        self.body = json.dumps({"type": "error", "error": {"type": "reach_capture", "message": message}}).encode()


class Answer(NamedTuple):
    status: int
    headers: list[tuple[bytes, bytes]]
    body: AsyncIterator[bytes]


class Provider:
    def __init__(
        self, ctx: Context, capture: Capture, client: httpx2.AsyncClient, adapter: HTTPAdapter, key: str
    ) -> None:
        self._ctx = ctx
        self._capture = capture
        self._client = client
        self._adapter = adapter
        self._key = key or "none"
        self._without_key = Keys(key).out_of_bytes

    @asynccontextmanager
    async def answer(self, method: str, target: str, headers: Mapping[str, str], body: bytes) -> AsyncIterator[Answer]:
        path, _, query = target.removeprefix("/v1").partition("?")
        request = httpx2.Request(method, self._url(path, query), headers=self._headers(headers), content=body)
        try:
            if (method, path) in _FREE:
                response = await self._client.send(request)
            else:
                response = await send_async(self._round_trip(path, request), partial(self._client.send, stream=True))
        except httpx2.HTTPError as error:
            raise Refused(502, f"no reply from {self._adapter.host}: {type(error).__name__}") from None
        try:
            passed_back = [
                (name, self._without_key(value))
                for name, value in response.headers.raw
                if name.decode().lower() not in _NOT_PASSED_BACK
            ]
            yield Answer(response.status_code, passed_back, self._body(response))
        finally:
            await response.aclose()

    def _round_trip(self, path: str, request: httpx2.Request) -> RoundTrip:
        protocol = self._adapter.name
        if path not in PROTOCOLS or PROTOCOLS[path][0] != protocol:
            served = ", ".join(f"/v1{each}" for each, (name, _) in PROTOCOLS.items() if name == protocol)
            raise Refused(404, f'this command\'s model has adapter = "{protocol}", so it is served at {served}')
        if not (trip := RoundTrip.of(self._ctx, self._capture, httpx2, request)):
            raise Refused(400, "a model request is a POST of a JSON object that names a model")
        return trip

    def _url(self, path: str, query: str) -> str:
        base = self._adapter.base_url.rstrip("/")
        if self._adapter.name == "anthropic":
            base = f"{base.removesuffix('/v1')}/v1"
        return f"{base}{path}?{query}" if query else f"{base}{path}"

    def _headers(self, theirs: Mapping[str, str]) -> dict[str, str]:
        adapter = self._adapter
        passed_on = _PASSED_ON | _ACCOUNT_HEADERS if adapter.at_home else _PASSED_ON
        headers = {name: value for name, value in theirs.items() if name in passed_on}
        headers["authorization"] = f"Bearer {self._key}"
        if adapter.name == "anthropic":
            headers["x-api-key"] = self._key
        return headers

    async def _body(self, response: httpx2.Response) -> AsyncIterator[bytes]:
        """A chunk is a whole body or whole events, so no key is split between two."""
        async for chunk in response.aiter_bytes():
            yield self._without_key(chunk)
