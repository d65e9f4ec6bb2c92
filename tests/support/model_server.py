"""A scriptable model provider on loopback that speaks chat completions, Responses and Anthropic's protocol.

    with ModelServer(lambda request: f"You said {request.user}") as server:
        server.queue(Reply(status=429, headers={"Retry-After": "1"}), {"score": 3})   # these two come first
        config = Config.load(models={"default": server.settings()})                   # or server.toml() in a file
        ...
        assert [request.user for request in server.requests] == [...]

A reply is a `Reply`, a string (the model's text), a `Call` of a tool or a list of them, or any other value (sent as
JSON text). It is streamed if the request asks for that. The function may be `async`, and runs on the server's own
thread, so blocking code and other processes can be clients too. To hold a request until the test lets it go, reply with
`Reply(..., until=threading.Event())`.

    ModelServer(lambda request: f"It is {request.results[0]}" if request.results else Call("weather", {"city": "Oslo"}))

As providers do, the server answers 400 to a history in which a tool call is not followed by its result.
"""

import asyncio
import inspect
import json
import re
import socket
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from tests.support.model_protocols import Call, Said, protocol_of

__all__ = ["Call", "ModelServer", "Reply", "Request", "Said"]


@dataclass
class Request:
    path: str
    headers: dict[str, str]
    """Names are in lower case."""
    body: dict[str, Any]
    time: float = field(default_factory=time.monotonic)
    piece_times: list[float] = field(default_factory=list)
    """When each piece of a streamed reply's text was sent, by `time.monotonic`."""

    @cached_property
    def wire(self):
        return protocol_of(self.path)

    @property
    def protocol(self):
        """One of "openai" (chat completions), "responses" and "anthropic"."""
        return self.wire.name

    @cached_property
    def _said(self):
        return list(self.wire.messages(self.body))

    @property
    def system(self):
        return self._said[0].text if self._said[0].role == "system" else ""

    @property
    def messages(self):
        """The conversation without the system prompt, as a list of `Said`."""
        return [said for said in self._said if said.role != "system"]

    @property
    def user(self):
        """The text of the user's last message."""
        return next(said.text for said in reversed(self._said) if said.role == "user")

    @property
    def turn(self):
        """How many replies the conversation holds."""
        return sum(said.role == "assistant" for said in self._said)

    @property
    def results(self):
        """The text of each tool's result since the last reply."""
        latest = takewhile(lambda said: said.role != "assistant", reversed(self._said))
        return [said.text for said in latest if said.role == "tool"][::-1]

    @property
    def files(self):
        """The media type and the bytes of each file in the conversation."""
        return [file for said in self._said for file in said.files]

    @property
    def tools(self):
        """Each tool by its name, as a dict with `description` and `parameters`."""
        return self.wire.tools(self.body)

    @property
    def schema(self):
        """The JSON Schema that was asked for natively, if any."""
        return self.wire.schema(self.body)

    @property
    def stream(self):
        return self.body.get("stream", False)

    def flaw(self):
        """Why a provider would refuse this history, if it would."""
        if not self.body.keys() & {"messages", "input"}:
            return None  # some tests let this server stand in for a chat service
        try:
            messages = self.messages
        except ValueError:
            return "the arguments of a tool call are not JSON"
        unanswered = []
        for said in messages:
            if said.role == "tool" and said.call_id in unanswered:
                unanswered.remove(said.call_id)
            elif said.role == "tool":
                return f"the result {said.call_id!r} answers no tool call"
            elif unanswered:
                break
            else:
                unanswered = [call.id for call in said.calls]
        return f"the tool calls {unanswered} have no result" if unanswered else None


@dataclass
class Reply:
    text: Any = None
    """What the model says, or the message of an error. The default is "ok", or nothing beside tool calls."""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    finish: str | None = "stop"
    """The reasons "stop", "length" and "refusal" are put in the protocol's words; anything else is sent as it is."""
    usage: tuple[int, ...] | None = (10, 5)
    """Input tokens, output tokens and, optionally, how many of the input tokens were cached."""
    calls: Sequence[Call] = ()
    reasoning: str = ""
    error: dict[str, Any] = field(default_factory=dict)
    """More fields of the error object, such as `code`."""
    body: Any = None
    """Replaces the whole body: bytes as they are, anything else as JSON."""
    delay: float = 0
    until: threading.Event | None = None
    drip: float = 0
    """Seconds of blank lines before the body, as a provider sends to a queued request."""
    hang_up: bool = False
    """Close the connection halfway through the body or the stream."""

    # The rest bears only on a request for a stream.
    pieces: Sequence[str] = ()
    """The text, in the pieces in which it is sent. By default each word is one."""
    pace: float = 0
    """Seconds before each piece, or each of `events`."""
    stall_after: int | None = None
    """After this many pieces, wait for `until`, or for ever without it."""
    end_after: int | None = None
    """After this many pieces, end the stream cleanly though the reply is not whole."""
    events: Sequence[Any] | None = None
    """Replaces the whole stream: bytes as they are, anything else as the JSON of one event."""

    @property
    def words(self):
        if self.text is None:
            return "".join(self.pieces) if self.pieces or self.calls else "ok"
        return self.text if isinstance(self.text, str) else json.dumps(self.text)

    @property
    def streamed_pieces(self):
        return self.pieces or re.findall(r"\s*\S+|\s+", self.words)

    def encode(self, request):
        if self.body is not None:
            return self.body if isinstance(self.body, bytes) else json.dumps(self.body).encode()
        if self.status != 200:
            error = {"type": "error", "message": self.words, **self.error}
            return json.dumps({"type": "error", "error": error}).encode()
        return json.dumps({"id": "reply", "model": request.body["model"], **request.wire.whole(self)}).encode()


class ModelServer:
    """Serves while it is open. An exception in `respond` becomes a 500, and is raised again on closing."""

    def __init__(self, respond=lambda request: "ok"):
        self.respond = respond
        self.requests: list[Request] = []
        self.active = 0
        """Requests that are being answered, whether or not their client is still there."""
        self.peak = 0
        self._queued = deque()
        self._errors = []
        self._connections = set()

    def queue(self, *replies):
        """Answer the next requests with these, in order, before `respond` is asked."""
        self._queued.extend(replies)

    def settings(self, adapter="openai", **more):
        """A `[models.X]` table that points here. For Responses, add `api="responses"`."""
        base_url = f"{self.url}/v1" if adapter == "openai" else self.url
        return {"adapter": adapter, "model": "scripted", "base_url": base_url, **more}

    def toml(self, adapter="openai", name="default", **more):
        """The same table as lines of `reach.toml`. The values in `more` are strings or numbers."""
        lines = [f"{key} = {json.dumps(value)}\n" for key, value in self.settings(adapter, **more).items()]
        return f"[models.{name}]\n" + "".join(lines)

    def __enter__(self):
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._closing = threading.Event()
        listener.listen(8192)
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(listener)], daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._closing.set()
        self._thread.join()
        if self._errors:
            raise self._errors[0]

    async def _serve(self, listener):
        listener.setblocking(False)
        with listener:
            accepting = asyncio.create_task(self._accept(listener))
            while not self._closing.is_set():
                await asyncio.sleep(0.02)
            accepting.cancel()
            await asyncio.wait([accepting])
            for task in self._connections:
                task.cancel()
            await asyncio.gather(*self._connections, return_exceptions=True)

    async def _accept(self, listener):
        while True:
            connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            task = asyncio.create_task(self._converse(connection))
            self._connections.add(task)
            task.add_done_callback(self._connections.discard)
            task.add_done_callback(lambda _, connection=connection: connection.close())

    async def _converse(self, connection):
        reader, writer = await asyncio.open_connection(sock=connection)
        try:
            while True:
                start, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                await self._answer(Request(start.split()[1], headers, json.loads(body or b"{}")), writer)
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.transport.abort()

    async def _answer(self, request, writer):
        self.requests.append(request)
        self.active += 1
        self.peak = max(self.peak, self.active)
        try:
            reply = await self._reply(request)
            await asyncio.sleep(reply.delay)
            if reply.until and reply.stall_after is None:
                await _wait(reply.until)
            if request.stream and reply.status == 200 and reply.body is None:
                await _send_stream(request, reply, writer)
                return
        finally:
            self.active -= 1
        await _send_whole(request, reply, writer)

    async def _reply(self, request):
        if flaw := request.flaw():
            return Reply(flaw, status=400)
        try:
            reply = self._queued.popleft() if self._queued else self.respond(request)
            reply = await reply if inspect.isawaitable(reply) else reply
        except Exception as error:
            self._errors.append(error)
            reply = Reply(f"the test's own script failed: {error!r}", status=500)
        match reply:
            case Call():
                reply = Reply(calls=[reply])
            case [Call(), *_]:
                reply = Reply(calls=reply)
            case _ if not isinstance(reply, Reply):
                reply = Reply(reply if isinstance(reply, str) else json.dumps(reply))
        calls = [
            replace(call, id=f"call_{request.turn}_{position}") if call.id is None else call
            for position, call in enumerate(reply.calls)
        ]
        return replace(reply, calls=calls)


async def _send_whole(request, reply, writer):
    body, drops = reply.encode(request), round(reply.drip / 0.05)
    writer.write(_head(reply, {"Content-Type": "application/json", "Content-Length": drops + len(body)}))
    for _ in range(drops):
        writer.write(b"\n")
        await writer.drain()
        await asyncio.sleep(0.05)
    if reply.hang_up:
        writer.write(body[: len(body) // 2])
        raise ConnectionAbortedError
    writer.write(body)
    await writer.drain()


async def _send_stream(request, reply, writer):
    if reply.events is None:
        events = list(request.wire.events(reply, request.body))
    else:
        events = [("", event) for event in reply.events]
    writer.write(_head(reply, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}))
    stalled = False
    for piece, event in events[: len(events) // 2] if reply.hang_up else events:
        if len(request.piece_times) == reply.end_after:
            break
        if len(request.piece_times) == reply.stall_after and not stalled:
            stalled = True
            await _wait(reply.until or threading.Event())
        if piece or reply.events:
            await asyncio.sleep(reply.pace)
        if piece:
            request.piece_times.append(time.monotonic())
        data = _framed(event)
        writer.write(b"%x\r\n%s\r\n" % (len(data), data))
        await writer.drain()
    if reply.hang_up:
        raise ConnectionAbortedError
    writer.write(b"0\r\n\r\n")
    await writer.drain()


def _framed(event):
    if isinstance(event, bytes):
        return event
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def _head(reply, headers):
    fields = (f"{name}: {value}" for name, value in (headers | reply.headers).items())
    return "\r\n".join([f"HTTP/1.1 {reply.status} Scripted", *fields, "", ""]).encode()


async def _wait(event):
    while not event.is_set():
        await asyncio.sleep(0.02)
