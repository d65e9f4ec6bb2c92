"""Sends a captured request, from plain or async code, once its meter lets it go.

A stream is read as fast as it comes, whether or not the script keeps up. Otherwise a script that stops reading one
without closing it would hold its reservation and its turn, and its next request would wait for them for ever.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import suppress
from contextvars import Context
from functools import cache
from queue import SimpleQueue
from typing import TYPE_CHECKING

from reach_capture.round_trip import RoundTrip

if TYPE_CHECKING:
    from httpx2 import Request, Response

_Item = bytes | BaseException | None
"""The next bytes of a stream, the error that broke it, or `None` at its end."""

_readers: set[asyncio.Task[None]] = set()  # asyncio keeps only weak references to tasks


def send_blocking(trip: RoundTrip, send: Callable[[Request], Response]) -> Response:
    try:
        trip.meter.begin_blocking()
        while not trip.is_stream(response := send(trip.request)):
            try:
                response.read()
            finally:
                response.close()
            if not trip.retries_as_written(response):
                return trip.read_whole(response)
        relay = _combined(_BlockingRelay, trip.http.SyncByteStream)
        return trip.reply_like(response, stream=relay(trip, response))
    except BaseException as error:
        trip.break_off(error)
        raise


async def send_async(trip: RoundTrip, send: Callable[[Request], Awaitable[Response]]) -> Response:
    try:
        await trip.meter.begin()
        while not trip.is_stream(response := await send(trip.request)):
            try:
                await response.aread()
            finally:
                await response.aclose()
            if not trip.retries_as_written(response):
                return trip.read_whole(response)
        relay = _combined(_AsyncRelay, trip.http.AsyncByteStream)
        return trip.reply_like(response, stream=relay(trip, response))
    except BaseException as error:
        trip.break_off(error)
        raise


@cache
def _combined(relay: type, byte_stream: type) -> type:
    """Each HTTP library accepts only its own class of stream."""
    return type(relay.__name__, (relay, byte_stream), {})


class _Relay:
    def __init__(self, trip: RoundTrip, source: Response) -> None:
        self._trip = trip
        self._source = source

    @property
    def elapsed(self) -> object:
        """Where `Response.elapsed` looks."""
        return getattr(self._source.stream, "elapsed", None)


class _BlockingRelay(_Relay):
    def __init__(self, trip: RoundTrip, source: Response) -> None:
        super().__init__(trip, source)
        self._items: SimpleQueue[_Item] = SimpleQueue()
        self._is_closed = False
        Context().run(threading.Thread(target=self._read, name="reach-capture", daemon=True).start)

    def __iter__(self) -> Iterator[bytes]:
        while (item := self._items.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item

    def close(self) -> None:
        self._is_closed = True  # a blocked read cannot be interrupted, so the thread hangs up at the next chunk
        self._trip.break_off(None)
        self._items.put(None)

    def _read(self) -> None:
        try:
            for chunk in self._source.iter_bytes():
                if self._is_closed:
                    return
                self._items.put(self._trip.read_chunk(chunk))
            self._items.put(self._trip.read_end())
        except Exception as error:
            self._trip.break_off(error)
            self._items.put(error)
        finally:
            with suppress(Exception):
                self._source.close()
            self._items.put(None)


class _AsyncRelay(_Relay):
    def __init__(self, trip: RoundTrip, source: Response) -> None:
        super().__init__(trip, source)
        self._items: asyncio.Queue[_Item] = asyncio.Queue()
        self._reader = asyncio.Task(self._read(), context=Context())  # so that it is none of the agent's own tasks
        _readers.add(self._reader)
        self._reader.add_done_callback(self._reader_ended)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while (item := await self._items.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item

    async def aclose(self) -> None:
        self._trip.break_off(None)
        if self._reader.cancel():
            await asyncio.wait([self._reader])
        await self._source.aclose()

    async def _read(self) -> None:
        try:
            async for chunk in self._source.aiter_bytes():
                self._items.put_nowait(self._trip.read_chunk(chunk))
            self._items.put_nowait(self._trip.read_end())
        except Exception as error:
            self._trip.break_off(error)
            self._items.put_nowait(error)

    def _reader_ended(self, reader: asyncio.Task[None]) -> None:
        _readers.discard(reader)
        self._trip.break_off(None)
        self._items.put_nowait(None)
