"""A scriptable model provider on loopback that speaks the OpenAI and the Anthropic protocol.

    with ModelServer(lambda request: f"You said {request.user}") as server:
        server.queue(Reply(status=429, headers={"Retry-After": "1"}), {"score": 3})   # these two come first
        config = Config.load(models={"default": server.settings()})                   # or server.toml() in a file
        ...
        assert [request.user for request in server.requests] == [...]

A reply is a `Reply`, a string (the model's text) or any other value (sent as JSON text). The function may be `async`,
and runs on the server's own thread, so blocking code and other processes can be clients too. To hold a request until
the test lets it go, reply with `Reply(..., until=threading.Event())`.
"""

import asyncio
import inspect
import json
import socket
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Request:
    path: str
    headers: dict[str, str]
    """Names are in lower case."""
    body: dict[str, Any]
    time: float = field(default_factory=time.monotonic)

    @property
    def protocol(self):
        return "anthropic" if self.path.endswith("/messages") else "openai"

    @property
    def system(self):
        first = self.body["messages"][0]
        return first["content"] if first["role"] == "system" else self.body.get("system", "")

    @property
    def user(self):
        return self.body["messages"][-1]["content"]

    @property
    def schema(self):
        """The JSON Schema that was asked for natively, if any."""
        if self.protocol == "anthropic":
            return self.body.get("output_config", {}).get("format", {}).get("schema")
        return self.body.get("response_format", {}).get("json_schema", {}).get("schema")


@dataclass
class Reply:
    text: Any = "ok"
    """What the model says, or the message of an error."""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    finish: str | None = "stop"
    """The reasons "stop", "length" and "refusal" are put in the protocol's words; anything else is sent as it is."""
    usage: tuple[int, ...] | None = (10, 5)
    """Input tokens, output tokens and, optionally, how many of the input tokens were cached."""
    error: dict[str, Any] = field(default_factory=dict)
    """More fields of the error object, such as `code`."""
    body: Any = None
    """Replaces the whole body: bytes as they are, anything else as JSON."""
    delay: float = 0
    until: threading.Event | None = None
    drip: float = 0
    """Seconds of blank lines before the body, as a provider sends to a queued request."""
    hang_up: bool = False
    """Close the connection halfway through the body."""

    def encode(self, request):
        if self.body is not None:
            return self.body if isinstance(self.body, bytes) else json.dumps(self.body).encode()
        text = self.text if isinstance(self.text, str) else json.dumps(self.text)
        if self.status != 200:
            return json.dumps({"type": "error", "error": {"type": "error", "message": text, **self.error}}).encode()
        reply = self._anthropic(text) if request.protocol == "anthropic" else self._openai(text)
        return json.dumps({"id": "reply", "model": request.body["model"], **reply}).encode()

    def _openai(self, text):
        finish = {"refusal": "content_filter"}.get(self.finish, self.finish)
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish}
        usage = self.usage and {
            "prompt_tokens": self.usage[0],
            "completion_tokens": self.usage[1],
            "prompt_tokens_details": {"cached_tokens": self.usage[2]} if self.usage[2:] else None,
        }
        return {"object": "chat.completion", "choices": [choice], "usage": usage}

    def _anthropic(self, text):
        finish = {"stop": "end_turn", "length": "max_tokens"}.get(self.finish, self.finish)
        usage = self.usage and {
            "input_tokens": self.usage[0] - sum(self.usage[2:]),
            "output_tokens": self.usage[1],
            "cache_read_input_tokens": self.usage[2] if self.usage[2:] else None,
        }
        return {"type": "message", "content": [{"type": "text", "text": text}], "stop_reason": finish, "usage": usage}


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
        """A `[models.X]` table that points here."""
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
            while reply.until and not reply.until.is_set():
                await asyncio.sleep(0.02)
        finally:
            self.active -= 1
        body, drops = reply.encode(request), round(reply.drip / 0.05)
        headers = {"Content-Type": "application/json", "Content-Length": drops + len(body), **reply.headers}
        lines = [f"HTTP/1.1 {reply.status} Scripted", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
        writer.write("\r\n".join(lines).encode())
        for _ in range(drops):
            writer.write(b"\n")
            await writer.drain()
            await asyncio.sleep(0.05)
        if reply.hang_up:
            writer.write(body[: len(body) // 2])
            raise ConnectionAbortedError
        writer.write(body)
        await writer.drain()

    async def _reply(self, request):
        try:
            reply = self._queued.popleft() if self._queued else self.respond(request)
            reply = await reply if inspect.isawaitable(reply) else reply
        except Exception as error:
            self._errors.append(error)
            reply = Reply(f"the test's own script failed: {error!r}", status=500)
        return reply if isinstance(reply, Reply) else Reply(reply)
