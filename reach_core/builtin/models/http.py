"""What adapters for HTTP providers have in common: the key, the connections, stepping down, and reading a failure."""

import asyncio
import json
import os
import re
import time
from abc import abstractmethod
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from email.utils import parsedate_to_datetime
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
    ModelThrottled,
    ModelUnavailable,
)

# An SDK's pool looks at all its connections for every request, so many small clients replace a large one.
_REQUESTS_PER_CLIENT = 16
_CLIENTS_KEPT = 8
_SHORTEST_SECRET = 12  # a placeholder such as "ollama" is also a word, and stays in an answer
_PLAIN_HEADERS = {"host", "accept", "accept-encoding", "content-type", "content-length", "user-agent"}
_DENIED = re.compile(
    r"credit balance|insufficient[ _]balance|api key not valid|model[ _]not[ _](found|exist)", re.IGNORECASE
)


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


@dataclass(frozen=True)
class ProviderError:
    """A provider's error. `text` holds its message, type and codes; it is free of the key."""

    status: int
    text: str
    code: str
    headers: Mapping[str, str]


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
        self._refused: set[str] = set()
        self._requests: dict[Any, int] = {}  # in flight, by client
        self._opening = asyncio.Lock()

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
        status, advice = failure.status, failure.headers.get("x-should-retry")
        if status in (401, 402, 403, 404, 405) or 300 <= status < 400 or _DENIED.search(failure.text):
            return ModelAccessDenied
        if status == 429:
            return ModelThrottled
        transient = status in (200, 408, 409) or status >= 500
        return ModelUnavailable if advice == "true" or (transient and advice != "false") else ModelRejected

    async def complete(
        self,
        system_prompt: str,
        user_prompt: str,
        response_format: dict[str, Any] | None = None,
        temperature: float = 0.2,
    ) -> ModelResponse:
        await self.open()
        schema = response_format if self.settings.native_schema else None
        tried: dict[str, int] = {}  # what this request went without, and the status that led to it
        while True:
            refused = self._refused.union(tried)
            body = self._with_extras(self.write(system_prompt, user_prompt, schema, temperature, refused))
            outcome = self._interpret(await self._send(body), body)
            if isinstance(outcome, ModelResponse):
                return outcome
            kind = self.classify(outcome)
            feature = self.blame(outcome, body) if kind is ModelRejected or outcome.status in (500, 501) else None
            if feature is None or feature in refused:
                self._refused -= {feature for feature, status in tried.items() if status == outcome.status}  # no cure
                raise self._error(kind, outcome)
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
        raise ModelUnavailable(f"no reply from {self.host}: {problem}")  # out here, so that no cause holds the key

    def _interpret(self, reply: _Reply, body: dict[str, Any]) -> ModelResponse | ProviderError:
        data = None
        with suppress(ValueError, RecursionError, LookupError, TypeError, AttributeError):
            data = json.loads(reply.text)
            if reply.status_code == 200:
                response = self.read(data, body)
                text = response.text.encode(errors="replace").decode()  # half a surrogate pair cannot be stored
                text = self._redact(text) if len(self._key) >= _SHORTEST_SECRET else text
                model = body["model"] if response.model == body["model"] else self._redact(response.model)
                extras = {"extra_body": sorted(self.settings.extra_body)} if self.settings.extra_body else {}
                return replace(response, text=text, model=model, sent=response.sent | extras)
        text, code = _describe(data)
        text = " ".join(self._redact(text or reply.text).split())[:1000].encode(errors="replace").decode()
        return ProviderError(reply.status_code, text, code, reply.headers)

    def _error(self, kind: type[ModelError], failure: ProviderError) -> ModelError:
        message = f"{self.host} answered {failure.status}: {failure.text[:400] or 'an empty body'}"
        if issubclass(kind, ModelUnavailable):
            return kind(message, retry_after=_retry_after(failure.headers))
        if failure.status in (401, 403) and not self._key:
            return kind(f"{message} (no key was sent: name its variable in api_key_env)")
        if failure.status in (404, 405) or 300 <= failure.status < 400:
            return kind(f"{message} (check model and base_url; redirects are not followed)")
        return kind(message)

    def _redact(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text


def _describe(data: Any) -> tuple[str, str]:
    """The words and the code of an error body, in the layouts that providers use."""
    error = data.get("error") or data.get("detail") or data if isinstance(data, dict) else data
    error = error[0] if isinstance(error, list) and error else error
    if not isinstance(error, dict):
        return str(error or ""), ""
    details = error.get("details")
    code = str(error.get("code") or (isinstance(details, dict) and details.get("error_code")) or "")
    labels = dict.fromkeys(
        str(label) for label in (error.get("type"), code, error.get("param") or error.get("loc")) if label
    )
    message = error.get("message") or error.get("msg") or "the body is not a model's reply"
    return f"{message} [{', '.join(labels)}]" if labels else str(message), code


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, per_second in ("retry-after-ms", 1000), ("retry-after", 1):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) / per_second
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    return None
