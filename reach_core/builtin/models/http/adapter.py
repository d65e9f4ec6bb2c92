"""What adapters for HTTP providers have in common: the key, the connections, streams and stepping down."""

import asyncio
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
    ChatRequest,
    ModelAccessDenied,
    ModelAdapter,
    ModelError,
    ModelRejected,
    ModelResponse,
    ModelSettings,
    ModelUnavailable,
    ToolCall,
)
from reach_core.builtin.models.http.clients import Clients
from reach_core.builtin.models.http.provider_errors import (
    Complaint,
    as_exception,
    is_cut_off_reply,
    is_error,
    meaning,
    read_error,
)
from reach_core.builtin.models.http.proxies import proxy_for
from reach_core.builtin.models.http.refusals import Refusals
from reach_core.builtin.models.http.reply_stream import GARBLED, Assembler, read_stream
from reach_core.builtin.models.http.scrubbing import ScrubbedDeltas, scrub
from reach_core.builtin.models.http.sendable import complete_calls, sendable
from reach_core.builtin.models.http.wire_json import read_body

__all__ = ["Complaint", "HTTPAdapter", "HTTPSettings"]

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
    def content(self) -> bytes: ...


class HTTPAdapter(ModelAdapter):
    """A base for adapters that post JSON through a provider's SDK. Subclasses supply the protocol.

    One that serves only lone prompts implements `write`. For tools, history and files it implements `write_chat`
    instead, and for streams also `assembler`.
    """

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
        self._refusals = Refusals()
        self._clients = Clients(lambda: self.connect(self._key or "none"))
        self._opening = asyncio.Lock()

    @cached_property
    def proxy(self) -> str | None:
        """The proxy that the environment names for this server. Give it to the client's transport in `connect`."""
        return proxy_for(self.base_url)

    @property
    def key_variable(self) -> str | None:
        return self.settings.api_key_env or (f"{self.variable_prefix}_API_KEY" if self.at_home else None)

    @property
    def output_limit(self) -> int:
        """`extra_body` can raise the limit, as its fields override the adapter's."""
        extras = map(self.settings.extra_body.get, ("max_tokens", "max_completion_tokens", "max_output_tokens"))
        return max([super().output_limit, *(limit for limit in extras if isinstance(limit, int))])

    @abstractmethod
    def connect(self, key: str) -> Any:
        """Return a new SDK client that never retries or follows a redirect. The first call runs in a thread."""

    def write(
        self, system: str, user: str, schema: dict[str, Any] | None, temperature: float, refused: Set[str]
    ) -> dict[str, Any]:
        """Return the body of a request for a lone prompt, without the features in `refused`."""
        raise NotImplementedError(f"the adapter {self.name!r} needs `write` or `write_chat`")

    def write_chat(self, request: ChatRequest, refused: Set[str]) -> dict[str, Any]:
        """Return the body of any request, without the features in `refused`. Calls' arguments are JSON objects."""
        user_prompt = request.lone_prompt(self.name)
        return self.write(request.system_prompt, user_prompt, request.response_format, request.temperature, refused)

    def extras(self, body: dict[str, Any]) -> Mapping[str, Any]:
        """The user's fields to lay over this body."""
        return self.settings.extra_body

    @abstractmethod
    async def post(self, client: Any, body: dict[str, Any]) -> _Reply:
        """Return the HTTP response whatever its status, or raise `ConnectionError`. Leave a stream unread."""

    def assembler(self, body: dict[str, Any]) -> Assembler:
        """Return what makes a stream's events into the JSON for `read`. Called if the body's `stream` is true."""
        raise ModelRejected(f"the adapter {self.name!r} cannot read a stream")

    @abstractmethod
    def read(self, reply: Any, body: dict[str, Any]) -> ModelResponse:
        """Read the JSON of a 200. A `LookupError`, `TypeError` or `AttributeError` means that it is garbled."""

    @abstractmethod
    def blame(self, complaint: Complaint, body: dict[str, Any]) -> str | None:
        """Name the feature of `body` to do without, if any.

        Later requests go without it too, unless its name ends in "once". Start the name with "maybe " for a guess.
        """

    def classify(self, complaint: Complaint) -> type[ModelError]:
        """Decide what an error means. Override this to add a provider's own codes."""
        return meaning(complaint)

    async def complete(
        self,
        system_prompt: str,
        user_prompt: str,
        response_format: dict[str, Any] | None = None,
        temperature: float = 0.2,
    ) -> ModelResponse:
        return await self.chat(ChatRequest.lone(system_prompt, user_prompt, response_format, temperature))

    async def chat(self, request: ChatRequest) -> ModelResponse:
        await self.open()
        request = replace(request, messages=request.converted(sendable))
        blamed: set[str] = set()
        response = await self._ask(request, blamed)
        if _is_blank(response) and "response_format" in response.sent:
            # Some servers apply the schema to a model's reasoning, and then have no answer left.
            blamed.add("maybe any schema")
            try:
                unconstrained = await self._ask(request, blamed)
            except ModelError:
                return response  # it was paid for, so it has to be counted; the engine will ask again
            response = replace(unconstrained, usage=response.usage + unconstrained.usage)
        if not _is_blank(response):
            self._refusals.learn(blamed, sent_schema="response_format" in response.sent)
        return response

    async def _ask(self, request: ChatRequest, blamed: set[str]) -> ModelResponse:
        """Send the request, and again without each feature that the server refuses, which is added to `blamed`."""
        deltas = ScrubbedDeltas(request.on_delta or (lambda piece: None), self._key)
        refused = self._refusals.including(blamed)
        body = self._body(request, refused)
        while True:
            outcome = self._interpret(*await self._send(body, deltas), body)
            if isinstance(outcome, ModelResponse):
                deltas.finish(outcome.text)
                return replace(outcome, tool_calls=complete_calls(outcome.tool_calls, request))
            kind, failed = self.classify(outcome), body
            may_be_a_feature = issubclass(kind, ModelRejected) or outcome.status in (500, 501)
            # Once text has been passed on, only the engine may start again, as it tells the readers.
            if may_be_a_feature and not deltas.has_text and (feature := self.blame(outcome, body)):
                blamed.add(feature)
                refused |= self._refusals.including(blamed)
                body = self._body(request, refused)
            if body == failed:
                raise as_exception(kind, outcome, server=self.host, advice=self._advice(kind, outcome.status))

    async def open(self) -> None:
        """Read the key and make the first client."""
        if self._clients.is_open:
            return
        async with self._opening:
            if not self._clients.is_open:
                self._key = self.read_key()
                await self._clients.open()

    async def close(self) -> None:
        await self._clients.close()

    async def guard_headers(self, request: Any) -> None:
        """A request hook for the SDK's HTTP client: what it took from the environment stays away from other hosts."""
        if not self.at_home:
            allowed = {*_PLAIN_HEADERS, f"{self.name}-version"}
            kept = [(name, value) for name, value in request.headers.raw if name.decode().lower() in allowed]
            request.headers = type(request.headers)(kept)
        request.headers["Authorization"] = f"Bearer {self._key or 'none'}"

    def read_key(self) -> str:
        """The key for this server, or "" if it needs none. Raises `ModelAccessDenied` if it is missing."""
        variable, usual = self.key_variable, f"{self.variable_prefix}_API_KEY"
        if variable != usual and self.settings.base_url is None and self._home != self.default_url:
            raise ModelAccessDenied(f"{self.variable_prefix}_BASE_URL may not be meant for {variable}: set base_url")
        key = os.environ.get(variable, "").strip() if variable else ""
        if not key and (self.settings.api_key_env or self.base_url.startswith(self.default_url)):
            advice = f"set {variable} where the worker runs" if variable else "name its variable in api_key_env"
            raise ModelAccessDenied(f"no key for {self.host}: {advice}")
        if not (key.isascii() and key.isprintable()):
            raise ModelAccessDenied(f"{variable} holds a line break or another character that no key has")
        return key

    def _body(self, request: ChatRequest, refused: Set[str]) -> dict[str, Any]:
        if "any schema" in refused or not self.settings.native_schema:
            request = replace(request, response_format=None)
        body = self.write_chat(request, refused)
        for name, value in self.extras(body).items():
            body[name] = body[name] | value if isinstance(value, dict) and isinstance(body.get(name), dict) else value
        return body

    async def _send(self, body: dict[str, Any], deltas: ScrubbedDeltas) -> tuple[_Reply, Any]:
        """Return the HTTP response, and the JSON of its body or of its whole stream."""
        assembler = self.assembler(body) if body.get("stream") else None
        client = self._clients.take()
        try:
            reply = await self.post(client, body)
            if assembler and reply.status_code == 200:
                return reply, await read_stream(reply, assembler, deltas.add)
            return reply, read_body(reply.content)
        except ConnectionError as error:
            problem = self._redact(str(error))[:300]
        finally:
            await self._clients.give_back(client)
        # Raised outside the `except`, or the original error, which may quote the key, would be kept as its context.
        raise ModelUnavailable(f"no reply from {self.host}: {problem}", error_type="connection")

    def _interpret(self, reply: _Reply, data: Any, body: dict[str, Any]) -> ModelResponse | Complaint:
        with suppress(*GARBLED):
            if reply.status_code == 200 and not is_error(data):
                return self._made_safe(self.read(data, body), body)
        complaint = read_error(reply.status_code, reply.headers, data, self._redact)
        if is_cut_off_reply(complaint):
            return ModelResponse(text="", finish_reason="length", model=self.settings.model)
        return complaint

    def _made_safe(self, response: ModelResponse, body: dict[str, Any]) -> ModelResponse:
        """The response without the key, and without half a surrogate pair, which cannot be stored."""
        if not isinstance(response.text, str):
            raise TypeError("the answer is not text")
        reason = " ".join(self._redact(response.provider_finish_reason).split())[:100]
        extras = {"extra_body": sorted(self.settings.extra_body)} if self.settings.extra_body else {}
        model = str(response.model)
        return replace(
            response,
            text=scrub(response.text, self._key),
            model=model if model == body["model"] else scrub(self._redact(model), self._key),
            sent=response.sent | extras,
            provider_finish_reason=scrub(reason, self._key),
            tool_calls=[ToolCall(**scrub(dict(call), self._key)) for call in response.tool_calls],
            native=scrub(response.native, self._key),
        )

    def _advice(self, kind: type[ModelError], status: int) -> str:
        if status in (401, 403) and kind is ModelAccessDenied and not self._key:
            return "no key was sent: name its variable in api_key_env"
        if status in (404, 405) or 300 <= status < 400:
            return "check model and base_url; redirects are not followed"
        return ""

    def _redact(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text


def _is_blank(response: ModelResponse) -> bool:
    return response.finish_reason == "stop" and not response.text.strip() and not response.tool_calls
