"""Errors as responses: JSON for the API, and a page for people."""

from http import HTTPStatus

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from reach_console.addresses import here, is_api
from reach_console.rendering import render
from reach_core import ConfigError, Conflict, LimitExceeded, NotFound, StoreUnavailable, UsageError

_STATUSES = {NotFound: 404, Conflict: 409, LimitExceeded: 413, ConfigError: 500, UsageError: 422, StoreUnavailable: 503}


def status_of(error: Exception) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)


async def explain(request: Request, error: Exception) -> Response:
    status, message, headers = status_of(error), str(error), None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):  # FastAPI's own answer would quote the input, however large
        problems = [f"{'.'.join(map(str, each['loc']))[:80]}: {each['msg']}" for each in error.errors()[:3]]
        status, message = 422, "; ".join(problems)
    message = message.encode(errors="replace").decode()
    if is_api(request):
        return JSONResponse({"error": message}, status, headers)
    if status == 401:
        return render(request, "sign_in.html", status, message=message, next=here(request))
    if status == 503 and request.method == "POST":
        message += " When the store is back, reload this page to send your form again."
    return render(request, "error.html", status, title=HTTPStatus(status).phrase, message=message)
