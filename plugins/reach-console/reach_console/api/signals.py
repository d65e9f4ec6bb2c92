"""Sending signals: by a task's id, by its key, or through a webhook."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from reach_console import values, webhooks
from reach_console.api.shapes import Signalled, gives, respond
from reach_console.site import CurrentSite, Site
from reach_core import NotFound, Task

router = APIRouter()

SignalKey = Annotated[str | None, Query(min_length=1, description="The same name and key count once in a task.")]

_TAKES_ANY_JSON: dict[str, Any] = {"requestBody": {"content": {"application/json": {"schema": {}}}}}


@router.post("/tasks/{task_id}/signals/{name}", responses=gives(Signalled), openapi_extra=_TAKES_ANY_JSON)
async def send(request: Request, site: CurrentSite, task_id: str, name: str, key: SignalKey = None) -> Response:
    """Store the body as a signal for `ctx.receive`. 409: the task has ended, and has not had this key."""
    return await _send(site.reach.task(task_id), name, await _signal_in(request), key)


@router.post(
    "/agents/{agent}/tasks/{task_key:path}/signals/{name}", responses=gives(Signalled), openapi_extra=_TAKES_ANY_JSON
)
async def send_by_key(
    request: Request, site: CurrentSite, agent: str, task_key: str, name: str, key: SignalKey = None
) -> Response:
    """Send a signal to the task that was submitted to this agent with `task_key`."""
    return await _send(await _find(site, agent, task_key), name, await _signal_in(request), key)


@router.post("/webhooks/{name}", responses=gives(Signalled), openapi_extra=_TAKES_ANY_JSON)
async def receive_webhook(request: Request, site: CurrentSite, name: str) -> Response:
    """Send the signal that `[console.webhooks.NAME]` describes. It takes that table's secret, and not the token."""
    webhook, value = site.settings.webhooks[name], await _signal_in(request)
    task = await _find(site, webhook.agent, webhooks.fill(webhook.task_key, request, value))
    return await _send(task, webhook.signal, value, webhooks.fill(webhook.signal_key, request, value))


async def _signal_in(request: Request) -> Any:
    """The whole body, whatever its sender calls its type. An empty one is `null`."""
    return values.parse(await request.body() or b"null", "the signal")


async def _find(site: Site, agent: str, key: str) -> Task[Any]:
    if not (task := await site.reach.find(agent, key)):
        raise NotFound(f"{agent[:200]} has no task with the key {key[:200]!r}")
    return task


async def _send(task: Task[Any], name: str, value: Any, key: str | None) -> Response:
    return respond(Signalled(task.id, await task.send(name, value, key=key)))
