"""One captured request and its reply: what is sent, what the trace is told, and what the script gets to see.

A chat stream reports its usage only if it is asked to. Where the script has not asked, that is added to the request,
and the extra event is taken out of the reply again. The only other change is to an error that repeats the key: the SDK
would put that in its exception, and the exception would be stored as the reason for review.
"""

from __future__ import annotations

import json
import re
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from reach_capture import prompts
from reach_capture.events import EventSplitter, data_of
from reach_capture.keys import Keys
from reach_capture.repeats import Beginnings
from reach_capture.replies import PROTOCOLS, Chat
from reach_capture.service import Capture
from reach_core import Context, Meter, ModelError, ModelResponse, ModelUnavailable, error_from_reply

if TYPE_CHECKING:
    from httpx2 import Request, Response

_GARBLED = (ValueError, RecursionError, LookupError, TypeError, AttributeError)


def model_request(http: Any, request: Request) -> tuple[dict[str, Any], str] | None:
    """Its body and its key in `PROTOCOLS`, if it is a request to a model that is not counted already."""
    ending = next((ending for ending in PROTOCOLS if request.url.path.endswith(ending)), None)
    if request.method != "POST" or ending is None or Meter.is_counted():
        return None
    try:
        body = json.loads(request.content)
    except (ValueError, RecursionError, http.RequestNotRead):
        return None
    if not isinstance(body, dict) or not body.keys() & {"model", "messages", "input", "prompt"}:
        return None  # such as a message that is only added to a thread
    return body, ending


class RoundTrip:
    """Nothing that a server sends makes it raise: what it cannot read counts as unmeasured."""

    @classmethod
    def of(cls, ctx: Context, capture: Capture, http: Any, request: Request) -> RoundTrip | None:
        """`None` unless this is a model request that still has to be counted. `http` is the request's library."""
        if not (found := model_request(http, request)):
            return None
        trip = cls(ctx, capture, http, request, *found)
        return trip if trip.meter.is_needed else None

    def __init__(
        self, ctx: Context, capture: Capture, http: Any, request: Request, body: dict[str, Any], ending: str
    ) -> None:
        adapter, reader = PROTOCOLS[ending]
        self.http = http
        self.original = request
        self.request = request
        """What is to be sent."""
        self._capture = capture
        self._body = body
        self._reply = reader()
        self._keys = Keys()
        self._keys.learn(request.headers)
        self._longest = ctx.config.limits.payload_bytes
        self._events = EventSplitter()
        self._has_begun_to_answer = self._has_ended = False
        self._lock = threading.RLock()  # a stream is read in one thread, and may be closed in another
        self._beginnings = capture.beginnings.setdefault(ctx, Beginnings())
        self._prompts = [self._keys.out_of_text(prompt) for prompt in prompts.prompts(body)]
        system, user = map(self._beginnings.without_known, self._prompts)
        self.meter = Meter(
            ctx,
            url=str(request.url),
            model=self._for_trace(str(body.get("model") or "unknown")),
            system_prompt=self._for_trace(system),
            user_prompt=self._for_trace(user),
            size=len(request.content),
            prompt_size=sum(len(prompt.encode(errors="replace")) for prompt in self._prompts),
            output_limit=0 if ending == "/embeddings" else prompts.output_limit(body),
            adapter=adapter,
        )
        if self._should_ask_for_usage():
            self.request = self._asking_for_usage()

    # The request.

    def _should_ask_for_usage(self) -> bool:
        options = self._body.get("stream_options") or {}
        if not (isinstance(self._reply, Chat) and self._body.get("stream") and isinstance(options, dict)):
            return False
        is_signed = self.original.headers.get("authorization", "").startswith("AWS4")  # which a new body would break
        is_refused = str(self.original.url) in self._capture.refuse_stream_options
        return not (options.get("include_usage") or is_signed or is_refused)

    def _asking_for_usage(self) -> Request:
        original, options = self.original, self._body.get("stream_options") or {}
        content = json.dumps(self._body | {"stream_options": options | {"include_usage": True}}).encode()
        headers = original.headers.copy()
        headers["content-length"] = str(len(content))
        request: Request = self.http.Request(
            "POST", original.url, headers=headers, content=content, extensions=original.extensions
        )
        return request

    def retries_as_written(self, response: Response) -> bool:
        """If the server has refused only what was added, go back to the script's own request, and say so."""
        if self.request is self.original or response.status_code not in (400, 422):
            return False
        if not re.search(rb"stream_options|include_usage", response.content):
            return False
        self._capture.refuse_stream_options.add(str(self.original.url))
        self.request = self.original
        return True

    # The reply.

    def is_stream(self, response: Response) -> bool:
        self._keys.learn(response.request.headers)  # a client's `auth` adds its key only while it sends
        is_json = "json" in response.headers.get("content-type", "")
        return bool(self._body.get("stream")) and response.is_success and not is_json

    def read_whole(self, response: Response) -> Response:
        """Take in a reply that has been read, and return the one that the script is to get."""
        with suppress(*_GARBLED):
            data = json.loads(response.content)
            if response.is_success and not data.get("error"):
                self._reply.read_whole(data)
                self._has_begun_to_answer = True
                self._end(None)
                return response
        self._end(error_from_reply(response.status_code, response.headers, response.text, self._keys.out_of_error))
        content = self._keys.out_of_bytes(response.content)
        return response if content == response.content else self.reply_like(response, content=content)

    def reply_like(self, source: Response, **body: Any) -> Response:
        """The same response with another `content` or `stream`, which is not compressed."""
        headers = source.headers.copy()
        for name in ("content-encoding", "content-length"):
            headers.pop(name, None)
        response: Response = self.http.Response(
            source.status_code,
            headers=headers,
            request=self.original,
            extensions=source.extensions,
            history=source.history,
            **body,
        )
        return response

    def read_chunk(self, chunk: bytes) -> bytes:
        """Take in the next bytes of a stream, and return the whole events that the script is to get."""
        with self._lock:
            return b"".join(map(self._read_event, self._events.add(chunk)))

    def read_end(self) -> bytes:
        """The stream is over. Return what is left of it."""
        with self._lock:
            rest = self._read_event(self._events.rest)
            self._end_early(ModelUnavailable("the stream ended before the answer did", error_type="connection"))
            return rest

    def break_off(self, cause: BaseException | None) -> None:
        """The request has failed with this exception, or else the script has closed its stream."""
        if not isinstance(cause, Exception):
            self._end_early(ModelUnavailable("cancelled", error_type="cancelled"))
            return
        error_type = "timeout" if isinstance(cause, self.http.TimeoutException) else "connection"
        message = self._keys.out_of_error(f"{type(cause).__name__}: {cause}")[:400]
        self._end_early(ModelUnavailable(message, error_type=error_type))

    def _read_event(self, event: bytes) -> bytes:
        """Return what the script is to get of it."""
        text = data_of(event)
        if text == b"[DONE]":
            self._end(None)
            return event
        with suppress(*_GARBLED):
            data = json.loads(text)
            if failure := _failure_in(data):
                with suppress(*_GARBLED):
                    self._reply.read_event(data)  # a response that has failed may still give its usage
                self._end(error_from_reply(200, {}, json.dumps(failure), self._keys.out_of_error))
                return self._keys.out_of_bytes(event)
            self._has_begun_to_answer = True
            self._reply.read_event(data)
            if self._reply.is_complete:
                self._end(None)
            elif not self._has_ended:
                self._measure()
            if self.request is not self.original and data.get("usage") and not data.get("choices"):
                return b""  # the script did not ask for this one
        return event

    def _measure(self) -> None:
        self.meter.measure(self._reply.usage, stated_input_tokens=self._reply.stated_input_tokens)

    def _end_early(self, error: ModelError) -> None:
        """The error does not count if the model had already said why its answer ends."""
        self._end(None if self._reply.reason else error)

    def _end(self, error: ModelError | None) -> None:
        with self._lock:
            if self._has_ended:
                self.meter.end()  # this time from the script's own thread, which may be blocking the worker's loop
                return
            self._has_ended = True
            self._measure()
            if self._has_begun_to_answer:  # so it was sent, and will be in the trace
                for prompt in self._prompts:
                    self._beginnings.add(prompt)
            self.meter.end(self._response() if self._has_begun_to_answer or not error else None, error)

    def _response(self) -> ModelResponse:
        reply = self._reply
        return ModelResponse(
            text=self._for_trace(reply.text),
            finish_reason=reply.finish_reason,
            model=self._for_trace(reply.model),
            usage=reply.usage,
            sent=prompts.settings(self._body),
        )

    def _for_trace(self, text: str) -> str:
        """Without the key, and without its middle if it is longer than a payload may be."""
        text, half = self._keys.out_of_text(text), self._longest // 2
        return text if len(text) <= self._longest else f"{text[:half]}\n…\n{text[-half:]}"


def _failure_in(event: dict[str, Any]) -> Any:
    if event.get("type") == "response.failed":
        return {"error": event["response"].get("error") or "the response failed"}
    return event if event.get("error") or event.get("type") == "error" else None
