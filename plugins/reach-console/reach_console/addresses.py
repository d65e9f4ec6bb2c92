"""The address of a request, and those that lead on from it."""

from urllib.parse import quote, urlencode

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from reach_console.site import site_of


def path_of(request: Request) -> str:
    """The path that the router matches, which has lost its prefix."""
    return str(request.scope["path"])


def is_api(request: Request) -> bool:
    return path_of(request).startswith("/api/")


def redirect(request: Request, path: str, status: int = 303) -> Response:
    """Go to a path of the console, and never to another site."""
    return RedirectResponse(f"{site_of(request).settings.prefix}/{path.lstrip('/')}", status)


def here(request: Request, **changes: object) -> str:
    """This page's path and query, without secrets. A change to `None` removes a parameter."""
    query = {**request.query_params, "token": None, "grant": None, "done": None, "count": None, "of": None, **changes}
    kept = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return "/" + quote(path_of(request).lstrip("/")) + (f"?{kept}" if kept else "")


def at_call(request: Request, message_id: str | None, **changes: object) -> str:
    """This page with another call open, whose conversation and model requests start from their last page."""
    return here(request, call=message_id, requests=None, turns=None, **changes)
