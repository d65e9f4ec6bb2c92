"""What adapters for HTTP providers have in common: the key, the connections and stepping down."""

import asyncio
import json
import os
import re
from abc import abstractmethod
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Protocol
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, field_validator

from reach_core import (
    ModelAccessDenied,
    ModelAdapter,
    ModelError,
    ModelRejected,
    ModelResponse,
    ModelSettings,
    ModelUnavailable,
)
from reach_core.builtin.models.provider_errors import ProviderError, is_cut_off_reply, meaning, read_error, retry_after
from reach_core.builtin.models.proxies import proxy_for

__all__ = ["HTTPAdapter", "HTTPSettings", "ProviderError"]

# An SDK's pool looks at all its connections for every request, so many small clients replace a large one.
_REQUESTS_PER_CLIENT = 16
_CLIENTS_KEPT = 8
_SHORTEST_SECRET = 12  # a placeholder such as "ollama" is also a word, and stays in an answer
_PLAIN_HEADERS = {"host", "accept", "accept-encoding", "content-type", "content-length", "user-agent"}


class HTTPSettings(ModelSettings):
    """`[models.X]` for an `HTTPAdapter`."""

    native_schema: bool = True
    """Whether to ask the server to enforce the schema. The prompt states it either way."""
    extra_body: dict[str, JsonValue] = Field({}, repr=False)
    """The provider's own request fields, which override the adapter's."""

    @field_validator("base_url")
    @classmethod
    def _is_http(cls, url: str | None) -> str | None:
        parts = urlsplit(url or "")
        if url is not None and (parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0):
            raise ValueError("should start with http:// or https:// and name a host")
        if "@" in parts.netloc or parts.query:
            raise ValueError("should hold no credentials or query; name the key's variable in api_key_env")
        return url

    @field_validator("api_key_env")
    @classmethod
    def _is_a_name(cls, name: str | None) -> str | None:
        if name is not None and (not name.isidentifier() or re.search(r"[^_]{20}", name)):  # errors show the name
            raise ValueError("should be the name of an environment variable, such as MY_API_KEY, and not the key")
        return name


class _Reply(Protocol):
    @property
    def status_code(self) -> int: ...
    @property
    def headers(self) -> Mapping[str, str]: ...
    @property
    def text(self) -> str: ...


class HTTPAdapter(ModelAdapter):
    """A base for adapters that post JSON through a provider's SDK. Subclasses supply the protocol."""

    Settings = HTTPSettings
    settings: HTTPSettings
    default_url: ClassVar[str]
    variable_prefix: ClassVar[str]
    """The start of the SDK's variables: "OPENAI" for `OPENAI_API_KEY` and `OPENAI_BASE_URL`."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(self.Settings(**settings.model_dump()))
        self._home = os.environ.get(f"{self.variable_prefix}_BASE_URL") or self.default_url
        self.base_url = settings.base_url or self._home
        self.host = urlsplit(self.base_url).netloc.rpartition("@")[2]
        self.at_home = urlsplit(self.base_url)[:2] == urlsplit(self._home)[:2]
        """Whether this is the server that the SDK's variables are meant for."""
        self._key = ""
        self._sends_schemas = self.settings.native_schema
        self._refused: set[str] = set()
        self._requests: dict[Any, int] = {}  # in flight, by client
        self._opening = asyncio.Lock()

    @cached_property
    def proxy(self) -> str | None:
        """The proxy that the environment names for this server. Give it to the client's transport in `connect`."""
        return proxy_for(self.base_url)

    @property
    def output_limit(self) -> int:
        """`extra_body` can raise the limit, as its fields override the adapter's."""
        extras = map(self.settings.extra_body.get, ("max_tokens", "max_completion_tokens"))
        return max([super().output_limit, *(limit for limit in extras if isinstance(limit, int))])

    @abstractmethod
    def connect(self, key: str) -> Any:
        """Return a new SDK client that never retries or follows a redirect. The first call runs in a thread."""

    @abstractmethod
    def write(
        self, system: str, user: str, schema: dict[str, Any] | None, temperature: float, refused: Set[str]
    ) -> dict[str, Any]:
        """Return a request body without the features in `refused`."""

    @abstractmethod
    async def post(self, client: Any, body: dict[str, Any]) -> _Reply:
        """Return the HTTP response whatever its status, or raise `ConnectionError`."""

    @abstractmethod
    def read(self, reply: Any, body: dict[str, Any]) -> ModelResponse:
        """Read the JSON of a 200. A `LookupError`, `TypeError` or `AttributeError` means that it is garbled."""

    @abstractmethod
    def blame(self, failure: ProviderError, body: dict[str, Any]) -> str | None:
        """Name the feature of `body` to do without, if any. It is remembered unless its name ends in "once"."""

    def classify(self, failure: ProviderError) -> type[ModelError]:
        """Decide what an error means. Override this to add a provider's own codes."""
        return meaning(failure)

    async def complete(
        self,
        system_prompt: str,
        user_prompt: str,
        response_format: dict[str, Any] | None = None,
        temperature: float = 0.2,
    ) -> ModelResponse:
        await self.open()
        schema = response_format if self._sends_schemas else None
        response = await self._ask(system_prompt, user_prompt, schema, temperature)
        if not (_is_blank(response) and "response_format" in response.sent):
            return response
        # Some servers apply the schema to a model's reasoning, and then have no answer left.
        try:
            unconstrained = await self._ask(system_prompt, user_prompt, None, temperature)
        except ModelError:
            return response  # it was paid for, so it has to be counted; the engine will ask again
        if not _is_blank(unconstrained):
            self._sends_schemas = False
        return replace(unconstrained, usage=response.usage + unconstrained.usage)

    async def _ask(self, system: str, user: str, schema: dict[str, Any] | None, temperature: float) -> ModelResponse:
        """Send the request, and again without each feature that the server refuses."""
        tried: dict[str, int] = {}  # what this request went without, and the status that led to it
        while True:
            refused = self._refused.union(tried)
            body = self._with_extras(self.write(system, user, schema, temperature, refused))
            outcome = self._interpret(await self._send(body), body)
            if isinstance(outcome, ModelResponse):
                return outcome
            kind = self.classify(outcome)
            feature = self.blame(outcome, body) if kind is ModelRejected or outcome.status in (500, 501) else None
            if feature is None or feature in refused:
                self._refused -= {feature for feature, status in tried.items() if status == outcome.status}  # no cure
                error = self._error(kind, outcome)
                error.error_type = "invalid_response" if outcome.status == 200 else str(outcome.status)
                raise error
            tried[feature] = outcome.status
            if not feature.endswith("once"):
                self._refused.add(feature)

    async def open(self) -> None:
        """Read the key and import the SDK, which takes too long for the event loop."""
        if self._requests:
            return
        async with self._opening:
            if not self._requests:
                self._key = self._read_key()
                self._requests[await asyncio.to_thread(self.connect, self._key or "none")] = 0

    async def close(self) -> None:
        while self._requests:
            await self._requests.popitem()[0].close()

    async def guard_headers(self, request: Any) -> None:
        """A request hook for the SDK's HTTP client: what it took from the environment stays away from other hosts."""
        if not self.at_home:
            for name in request.headers.keys() - _PLAIN_HEADERS - {f"{self.name}-version"}:
                del request.headers[name]
        request.headers["Authorization"] = f"Bearer {self._key or 'none'}"

    def _read_key(self) -> str:
        usual = f"{self.variable_prefix}_API_KEY"
        variable = self.settings.api_key_env or (usual if self.at_home else None)
        if variable != usual and self.settings.base_url is None and self._home != self.default_url:
            raise ModelAccessDenied(f"{self.variable_prefix}_BASE_URL may not be meant for {variable}: set base_url")
        key = os.environ.get(variable, "").strip() if variable else ""
        if not key and (self.settings.api_key_env or self.base_url.startswith(self.default_url)):
            advice = f"set {variable} where the worker runs" if variable else "name its variable in api_key_env"
            raise ModelAccessDenied(f"no key for {self.host}: {advice}")
        if not (key.isascii() and key.isprintable()):
            raise ModelAccessDenied(f"{variable} holds a line break or another character that no key has")
        return key

    def _with_extras(self, body: dict[str, Any]) -> dict[str, Any]:
        for name, value in self.settings.extra_body.items():
            body[name] = body[name] | value if isinstance(value, dict) and isinstance(body.get(name), dict) else value
        return body

    async def _send(self, body: dict[str, Any]) -> _Reply:
        client = next((client for client, count in self._requests.items() if count < _REQUESTS_PER_CLIENT), None)
        client = client or self.connect(self._key or "none")
        self._requests[client] = self._requests.get(client, 0) + 1
        try:
            return await self.post(client, body)
        except ConnectionError as error:
            problem = self._redact(str(error))[:300]
        finally:
            if client in self._requests:
                self._requests[client] -= 1
                if not self._requests[client] and len(self._requests) > _CLIENTS_KEPT:
                    del self._requests[client]
                    await client.close()
        # Raised out here, so that no cause holds the key.
        raise ModelUnavailable(f"no reply from {self.host}: {problem}", error_type="connection")

    def _interpret(self, reply: _Reply, body: dict[str, Any]) -> ModelResponse | ProviderError:
        data = None
        with suppress(ValueError, RecursionError, LookupError, TypeError, AttributeError):
            data = json.loads(reply.text)
            if reply.status_code == 200 and not data.get("error"):
                return self._made_safe(self.read(data, body), body)
        failure = read_error(reply.status_code, reply.headers, data, reply.text, self._redact)
        if is_cut_off_reply(failure):
            return ModelResponse(text="", finish_reason="length", model=self.settings.model)
        return failure

    def _made_safe(self, response: ModelResponse, body: dict[str, Any]) -> ModelResponse:
        """The response without the key, and without half a surrogate pair, which cannot be stored."""
        text = response.text.encode(errors="replace").decode()
        reason = " ".join(self._redact(response.provider_finish_reason).split())[:100]
        extras = {"extra_body": sorted(self.settings.extra_body)} if self.settings.extra_body else {}
        return replace(
            response,
            text=self._redact(text) if len(self._key) >= _SHORTEST_SECRET else text,
            model=body["model"] if response.model == body["model"] else self._redact(response.model),
            sent=response.sent | extras,
            provider_finish_reason=reason.encode(errors="replace").decode(),
        )

    def _error(self, kind: type[ModelError], failure: ProviderError) -> ModelError:
        message = f"{self.host} answered {failure.status}: {failure.text[:400] or 'an empty body'}"
        if issubclass(kind, ModelUnavailable):
            return kind(message, retry_after=retry_after(failure.headers))
        if failure.status in (401, 403) and kind is ModelAccessDenied and not self._key:
            return kind(f"{message} (no key was sent: name its variable in api_key_env)")
        if failure.status in (404, 405) or 300 <= failure.status < 400:
            return kind(f"{message} (check model and base_url; redirects are not followed)")
        return kind(message)

    def _redact(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text


def _is_blank(response: ModelResponse) -> bool:
    return response.finish_reason == "stop" and not response.text.strip()
