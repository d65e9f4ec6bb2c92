"""The ASGI application: its routes, what stands in front of them, and its server."""

import socket
from contextlib import suppress
from importlib.metadata import version

import uvicorn
from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reach_console import api
from reach_console.access import admit
from reach_console.addresses import is_api
from reach_console.errors import explain
from reach_console.forms import MOST_PARTS, check_form, keep_form, keep_strangers_form
from reach_console.pages import entrance, files, inbox, overview, session, signal, start, task, tasks
from reach_console.rendering import compile_templates
from reach_console.settings import ConsoleSettings
from reach_console.site import Site
from reach_core import ConfigError, Reach, ReachError

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def create_app(reach: Reach, settings: ConsoleSettings, token: str) -> FastAPI:
    """`reach` must stay open while the application serves."""
    for name, webhook in settings.webhooks.items():
        if not webhook.secret or webhook.secret.get_secret_value() == token:
            raise ConfigError(f"configuration: console.webhooks.{name} needs a secret, other than the console's token")
    largest_body = 3 * reach.config.limits.payload_bytes + 65_536  # JSON's escapes can triple a text
    app = FastAPI(
        title="Agent-Reach",
        version=version("reach-console"),
        openapi_url=None,
        redirect_slashes=False,
        max_body_size=largest_body,
        form_limits={"max_fields": MOST_PARTS, "max_files": 1, "max_part_size": largest_body},
        telemetry={"exclude": lambda _: True},  # a span would record the URL, and with it a token or a grant
    )
    compile_templates()
    app.state.site = Site(reach, settings, token)
    app.add_middleware(_Door, prefix=settings.prefix)
    for kind in (ReachError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, explain)
    app.include_router(api.router)
    for router in (entrance.public, task.editing, inbox.editing, start.editing, session.editing, signal.editing):
        app.include_router(router, include_in_schema=False, dependencies=[Depends(keep_form)])
    for page in (entrance, files, tasks, task, inbox, overview, start, session, signal):
        app.include_router(page.router, include_in_schema=False, dependencies=[Depends(keep_form), Depends(check_form)])
    return app


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI) -> None:
        config = uvicorn.Config(
            app,
            log_config=None,
            log_level="warning",
            access_log=False,  # a URL can carry a token, a grant or a webhook's secret
            server_header=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=2,
        )
        super().__init__(config)
        self._site: Site = app.state.site

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._site.stopping.set_result(None)  # which ends streams and waits, since uvicorn waits for every response
        await super().shutdown(sockets)


class _Door:
    """Turns strangers away, and gives every response its headers."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app = app
        self._prefix = prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        if f"{scope['path']}/".startswith(f"{self._prefix}/"):  # a proxy may or may not have taken the prefix off
            scope["path"] = scope["path"].removeprefix(self._prefix) or "/"
        request = Request(scope, receive)
        try:
            answer = await admit(request)
        except (HTTPException, ReachError) as error:
            if not is_api(request):
                with suppress(HTTPException, ClientDisconnect):  # a form that cannot be read has nothing to give back
                    await keep_strangers_form(request)
            answer = await explain(request, error)
        await (answer or self._app)(scope, receive, send_with_headers)
