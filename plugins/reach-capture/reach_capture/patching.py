"""Puts a wrapper around `send` in the HTTP library of both SDKs.

It goes on the class, so it reaches a client that was made at import, with any `base_url` or transport. It stays for
the life of the process, and hands on untouched whatever is not an SDK's model request inside a call.
"""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial, wraps
from typing import TYPE_CHECKING, Any

from wrapt import register_post_import_hook

from reach_capture.children import is_under_cap, tell_children
from reach_capture.round_trip import RoundTrip, model_request
from reach_capture.sending import send_async, send_blocking
from reach_capture.service import Capture
from reach_core import Meter, Reach, UsageError, current_context
from reach_core.extend import follow_threads, service

if TYPE_CHECKING:
    from httpx2 import Request

_LIBRARIES = ("httpx2", "httpx")  # the openai SDK also accepts a client of the older one


@asynccontextmanager
async def capturing(reach: Reach) -> AsyncIterator[Capture]:
    _install()
    capture = Capture()
    try:
        yield capture
    finally:
        await capture.close()


@cache
def _install() -> None:
    follow_threads(current_context)
    register_post_import_hook(partial(tell_children, _install), "multiprocessing.spawn")
    for library in _LIBRARIES:
        register_post_import_hook(_patch, library)


@cache
def _patch(http: Any) -> None:
    blocking, asynchronous = http.Client.send, http.AsyncClient.send

    @wraps(blocking)
    def send(client: Any, request: Request, *, stream: bool = False, **options: Any) -> Any:
        if not (trip := _round_trip_for(http, request)):
            return blocking(client, request, stream=stream, **options)
        response = send_blocking(trip, partial(blocking, client, stream=True, **options))
        if not stream:
            response.read()
        return response

    @wraps(asynchronous)
    async def async_send(client: Any, request: Request, *, stream: bool = False, **options: Any) -> Any:
        if not (trip := _round_trip_for(http, request)):
            return await asynchronous(client, request, stream=stream, **options)
        response = await send_async(trip, partial(asynchronous, client, stream=True, **options))
        if not stream:
            await response.aread()
        return response

    http.Client.send, http.AsyncClient.send = send, async_send


def _round_trip_for(http: Any, request: Request) -> RoundTrip | None:
    if "x-stainless-lang" not in request.headers:  # both SDKs put this on every request
        return None
    if ctx := current_context():
        try:
            capture = service(ctx, Capture)
        except UsageError:  # its worker has this plugin turned off, or has shut down
            Meter.stop_if_barred(ctx)
            return None
        if capture.process_id == os.getpid():
            return RoundTrip.of(ctx, capture, http, request)
    if is_under_cap() and model_request(http, request):
        raise UsageError(
            "the task's cap cannot be kept in a child process, so this request was not sent: "
            "use threads, or wrap the script as a command with `model`"
        )
    return None
