"""An HTTP server on loopback for one call. Its port and its token end with that call."""

import asyncio
import secrets
from contextlib import suppress
from contextvars import Context
from typing import Self

import h11
import httpx2

from reach_capture.provider import Provider, Refused

_LARGEST_REQUEST = 64 * 2**20
_KILLED_WITHIN = 3


class Endpoint:
    def __init__(self, provider: Provider) -> None:
        self.token = f"reach-{secrets.token_urlsafe(32)}"
        self._provider = provider
        self._conversations: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0, backlog=1024)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            # The command is being killed, but may still be alive. If its connection closed first, it would see an
            # error, and could go on without the answer that a cap has refused.
            if error and self._conversations:
                await asyncio.wait(self._conversations, timeout=_KILLED_WITHIN)
        finally:
            self._server.close()
            for conversation in self._conversations:
                conversation.cancel()
            await asyncio.gather(*self._conversations, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if not self._server.is_serving():
            writer.close()
            return
        # In an empty context, or the worker's own requests to the provider would be captured once more.
        conversation = asyncio.Task(self._converse(_Connection(reader, writer)), context=Context())
        self._conversations.add(conversation)
        conversation.add_done_callback(self._conversations.discard)
        conversation.add_done_callback(lambda _: writer.close())

    async def _converse(self, connection: "_Connection") -> None:
        """One request. It is given up if the command hangs up, as an SDK does before it tries again."""
        with suppress(h11.ProtocolError, ConnectionError):
            if not (request := await connection.read_head()):
                return
            headers = {name.decode(): value.decode("ascii", "ignore") for name, value in request.headers}
            try:
                self._check_token(headers)
                body = await connection.read_body()
            except Refused as refusal:
                connection.refuse(refusal)
                await connection.until_closed()
                return
            answering = asyncio.create_task(self._answer(connection, request, headers, body))
            try:
                await connection.until_closed()
            finally:
                answering.cancel()
                await asyncio.wait([answering])

    def _check_token(self, headers: dict[str, str]) -> None:
        offered = headers.get("authorization", "").removeprefix("Bearer "), headers.get("x-api-key", "")
        if not any(secrets.compare_digest(each, self.token) for each in offered):
            raise Refused(401, "the key is not this call's token: take it from OPENAI_API_KEY or ANTHROPIC_API_KEY")

    async def _answer(
        self, connection: "_Connection", request: h11.Request, headers: dict[str, str], body: bytes
    ) -> None:
        """If a cap refuses the request, this is cancelled. The command then gets no answer, and ends with its call."""
        try:
            async with self._provider.answer(request.method.decode(), request.target.decode(), headers, body) as answer:
                connection.begin_reply(answer.status, answer.headers)
                async for chunk in answer.body:
                    connection.write(h11.Data(chunk))
                connection.write(h11.EndOfMessage())
        except Refused as refusal:
            connection.refuse(refusal)
        except (httpx2.HTTPError, httpx2.InvalidURL):
            connection.close()  # the command sees the reply break off, as the worker has
        except Exception:
            connection.close()
            raise
        else:
            connection.close()


class _Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._http = h11.Connection(h11.SERVER)

    async def read_head(self) -> h11.Request | None:
        event = await self._next_event()
        return event if isinstance(event, h11.Request) else None

    async def read_body(self) -> bytes:
        if self._http.they_are_waiting_for_100_continue:
            self.write(h11.InformationalResponse(status_code=100, headers=[]))
        body = bytearray()
        while isinstance(event := await self._next_event(), h11.Data):
            body += event.data
            if len(body) > _LARGEST_REQUEST:
                raise Refused(413, f"a request may have {_LARGEST_REQUEST:,} bytes")
        return bytes(body)

    async def until_closed(self) -> None:
        while await self._reader.read(2**16):
            pass

    def begin_reply(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        self.write(h11.Response(status_code=status, headers=[*headers, (b"connection", b"close")]))

    def refuse(self, refusal: Refused) -> None:
        """The client closes the connection. Were it closed here, one that is still sending would miss the reply."""
        length = b"%d" % len(refusal.body)
        self.begin_reply(refusal.status, [(b"content-type", b"application/json"), (b"content-length", length)])
        self.write(h11.Data(refusal.body))
        self.write(h11.EndOfMessage())

    def write(self, event: h11.Event) -> None:
        if (data := self._http.send(event)) and not self._writer.is_closing():
            self._writer.write(data)

    def close(self) -> None:
        self._writer.close()

    async def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self._reader.read(2**16))
        return event
