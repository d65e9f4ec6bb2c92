"""The JSON API, for callers in other languages."""

from fastapi import APIRouter, FastAPI, Response, Security
from fastapi.security import HTTPBearer

from reach_console.api import review, signals, tasks
from reach_console.api.shapes import Problem, gives, respond, schemas

router = APIRouter(
    prefix="/api",
    dependencies=[Security(HTTPBearer(auto_error=False))],  # for OpenAPI only: `access.admit` checks the token
    responses=gives(Problem, 401, 404, 409, 413, 422, 503),
    generate_unique_id_function=lambda route: route.name,
)
for part in (tasks, signals, review):
    router.include_router(part.router)


def describe(app: FastAPI, prefix: str) -> Response:
    """The OpenAPI document."""
    document = app.openapi()
    document["components"]["schemas"] |= schemas()
    return respond(document | {"servers": [{"url": prefix or "/"}]})
