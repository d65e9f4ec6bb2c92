"""The JSON API, for callers in other languages."""

import json
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, FastAPI, Query, Request, Response, Security
from fastapi.security import HTTPBearer
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from reach_console import streams, values, webhooks
from reach_console.search import read_labels
from reach_console.site import CurrentSite, Site
from reach_core import (
    CallDetail,
    CallFailed,
    InvalidPayload,
    Lane,
    NeedsReview,
    NotFound,
    ReviewItem,
    State,
    Task,
    TaskStatus,
)

Limit = Annotated[int, Query(ge=1, le=1000)]
SignalKey = Annotated[str | None, Query(min_length=1, description="The same name and key count once in a task.")]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Submission(_Body):
    agent: str = Field(max_length=200)
    payload: Any = None
    priority: Lane | None = None
    key: str | None = Field(default=None, min_length=1, description="The same agent and key give the same task.")
    session: str | None = Field(default=None, description="The tasks of a session run one at a time, in order.")
    at: AwareDatetime | None = Field(default=None, description="The task waits until then.")
    labels: dict[str, str] = {}


class Signed(_Body):
    by: str = Field(default="api", min_length=1, max_length=100, description="Who acts, for the record.")


class OnOneCall(Signed):
    edition: int | None = Field(
        default=None, description="From the review list. Refuses the action if the call has moved on."
    )


class Edit(OnOneCall):
    payload: Any = Field(default=None, description="Leave it out to keep the payload; `null` is a payload.")

    @property
    def edit(self) -> Any:
        return self.payload if "payload" in self.model_fields_set else msgspec.UNSET


class Retry(Edit):
    max_tokens: int | None = Field(default=None, gt=0, description="Replaces the task's cap.")
    max_cost: float | None = Field(default=None, gt=0, description="Replaces the task's cap.")
    from_start: bool = Field(default=False, description="Forgets what the call has done, and does all of it again.")
    keep: bool = Field(default=False, description="Keeps its results, though it cleaned up after it failed.")


class Completion(OnOneCall):
    result: Any


class Selection(Signed):
    agent: str | None = None
    reason: str | None = Field(default=None, description="A code, or a part of the reason.")


@dataclass
class Problem:
    error: str


@dataclass
class Submitted:
    task_id: str


@dataclass
class Cancelled:
    cancelled: bool


@dataclass
class Signalled:
    """`is_new` is false if the task has had this signal's key before."""

    task_id: str
    is_new: bool


class Outcome(msgspec.Struct, omit_defaults=True):
    """`result` is there once the task has completed. `message_id` names the call that failed or is in review."""

    task_id: str
    state: State
    result: Any = msgspec.UNSET
    error: str | None = None
    reason: str | None = None
    message_id: str | None = None


_REFERENCE = "#/components/schemas/{name}"
_SHAPES = Problem, Submitted, Cancelled, Signalled, Outcome, TaskStatus, ReviewItem, CallDetail
_TAKES_ANY_JSON: dict[str, Any] = {"requestBody": {"content": {"application/json": {"schema": {}}}}}


def _gives(shape: Any, *statuses: int) -> dict[int | str, dict[str, Any]]:
    [schema], _ = msgspec.json.schema_components([shape], ref_template=_REFERENCE)
    return {status: {"content": {"application/json": {"schema": schema}}} for status in statuses or [200]}


def _json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def _as_json(payload: object) -> bytes:
    try:
        return json.dumps(payload, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
    except (ValueError, RecursionError) as error:  # Python's parser lets NaN and half a surrogate pair through
        raise InvalidPayload(f"the payload is not valid JSON: {error}") from None


async def _signal_in(request: Request) -> Any:
    """The whole body, whatever its sender calls its type. An empty one is `null`."""
    return values.parse(await request.body() or b"null", "the signal")


async def _find(site: Site, agent: str, key: str) -> Task[Any]:
    if not (task := await site.reach.find(agent, key)):
        raise NotFound(f"{agent[:200]} has no task with the key {key[:200]!r}")
    return task


async def _send(task: Task[Any], name: str, value: Any, key: str | None) -> Response:
    return _json(Signalled(task.id, await task.send(name, value, key=key)))


router = APIRouter(
    prefix="/api",
    dependencies=[Security(HTTPBearer(auto_error=False))],  # for OpenAPI only: `access.admit` checks the token
    responses=_gives(Problem, 401, 404, 409, 413, 422, 503),
    generate_unique_id_function=lambda route: route.name,
)


def describe(app: FastAPI, prefix: str) -> Response:
    """The OpenAPI document, with the core's structs, which FastAPI cannot read."""
    document = app.openapi()
    document["components"]["schemas"] |= msgspec.json.schema_components(_SHAPES, ref_template=_REFERENCE)[1]
    return _json(document | {"servers": [{"url": prefix or "/"}]})


@router.post("/tasks", status_code=202, responses=_gives(Submitted, 202))
async def submit(site: CurrentSite, body: Submission) -> Response:
    """Check the payload against the agent's type, and store a task for the workers."""
    intake = await site.intake(body.agent)
    if "payload" in body.model_fields_set:
        body.payload = intake.from_json(_as_json(body.payload))
    else:
        intake.from_nothing()
    agent = site.reach.installed.get(body.agent, body.agent)
    task = await site.reach.submit(
        agent, body.payload, priority=body.priority, key=body.key, session=body.session, at=body.at, labels=body.labels
    )
    return _json(Submitted(task.id), 202)


@router.get("/tasks", responses=_gives(list[TaskStatus]))
async def list_tasks(
    site: CurrentSite,
    state: State | None = None,
    agent: str | None = None,
    session: str | None = None,
    label: Annotated[tuple[str, ...], Query(description="NAME=VALUE. A task must have all that are given.")] = (),
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    before: str | None = None,
    limit: Limit = 50,
) -> Response:
    """Newest first. For the next page, pass the last task's id as `before`."""
    found = await site.reach.tasks(
        state=state,
        agent=agent,
        session=session,
        labels=read_labels(label),
        since=since,
        until=until,
        before=before,
        limit=limit,
    )
    return _json(found)


@router.get("/tasks/{task_id}", responses=_gives(TaskStatus))
async def status(site: CurrentSite, task_id: str) -> Response:
    """`reason` says why the task failed, or what it waits for."""
    return _json(await site.reach.task(task_id).status())


@router.get("/tasks/{task_id}/result", responses=_gives(Outcome, 200, 202, 409))
async def result(site: CurrentSite, task_id: str, wait: Annotated[float, Query(ge=0, le=300)] = 0) -> Response:
    """Wait up to `wait` seconds. 200: completed. 202: unfinished, or in review. 409: failed or cancelled."""
    task = site.reach.task(task_id)
    while True:
        try:
            return _json(Outcome(task_id, State.COMPLETED, await task.result(wait)))
        except CallFailed as error:
            state = (await task.status()).state
            return _json(Outcome(task_id, state, error=error.reason, message_id=error.message_id), 409)
        except NeedsReview as error:
            return _json(Outcome(task_id, State.MANUAL_REVIEW, reason=error.reason, message_id=error.message_id), 202)
        except TimeoutError:
            if not (now := await task.status()).ended_at:  # else it has ended just now
                return _json(Outcome(task_id, now.state, reason=now.reason), 202)


@router.get("/tasks/{task_id}/trace", responses=_gives(dict[str, Any]))
async def trace(site: CurrentSite, task_id: str) -> Response:
    """What `reach trace --json` prints: `task_id`, `state`, `usage`, and `calls` in time order."""
    return _json((await site.reach.task(task_id).trace()).as_json())


@router.get(
    "/tasks/{task_id}/stream",
    response_class=Response,
    responses={200: {"content": {"text/event-stream": {}}}, 204: {"description": "The reader has had `end`."}},
)
async def stream(site: CurrentSite, task_id: str, after: streams.Position) -> Response:
    """The task's events as they come, up to `end`. Leaving early does not affect the task."""
    return await streams.follow(site, task_id, after)


@router.post("/tasks/{task_id}/signals/{name}", responses=_gives(Signalled), openapi_extra=_TAKES_ANY_JSON)
async def send(request: Request, site: CurrentSite, task_id: str, name: str, key: SignalKey = None) -> Response:
    """Store the body as a signal for `ctx.receive`. 409: the task has ended, and has not had this key."""
    return await _send(site.reach.task(task_id), name, await _signal_in(request), key)


@router.post(
    "/agents/{agent}/tasks/{task_key:path}/signals/{name}", responses=_gives(Signalled), openapi_extra=_TAKES_ANY_JSON
)
async def send_by_key(
    request: Request, site: CurrentSite, agent: str, task_key: str, name: str, key: SignalKey = None
) -> Response:
    """Send a signal to the task that was submitted to this agent with `task_key`."""
    return await _send(await _find(site, agent, task_key), name, await _signal_in(request), key)


@router.post("/webhooks/{name}", responses=_gives(Signalled), openapi_extra=_TAKES_ANY_JSON)
async def receive_webhook(request: Request, site: CurrentSite, name: str) -> Response:
    """Send the signal that `[console.webhooks.NAME]` describes. It takes that table's secret, and not the token."""
    webhook, value = site.settings.webhooks[name], await _signal_in(request)
    task = await _find(site, webhook.agent, webhooks.fill(webhook.task_key, request, value))
    return await _send(task, webhook.signal, value, webhooks.fill(webhook.signal_key, request, value))


@router.post("/tasks/{task_id}/cancel", responses=_gives(Cancelled))
async def cancel(site: CurrentSite, task_id: str, body: Signed | None = None) -> Response:
    """`cancelled` is false if the task had already ended."""
    return _json(Cancelled(await site.reach.task(task_id).cancel(by=(body or Signed()).by)))


@router.get("/calls/{message_id}", responses=_gives(CallDetail))
async def call(site: CurrentSite, message_id: str) -> Response:
    """One call's messages, prompts, answers and exceptions, and what operators did to it."""
    return _json(await site.reach.call(message_id))


@router.get("/review", responses=_gives(list[ReviewItem]))
async def list_review(
    site: CurrentSite, agent: str | None = None, reason: str | None = None, after: str = "", limit: Limit = 100
) -> Response:
    """The calls that wait for a person, oldest first. For the next page, pass the last message id as `after`."""
    return _json(await site.reach.review.list(agent=agent, reason=reason, after=after, limit=limit))


@router.post("/review/retry", responses=_gives(list[ReviewItem]))
async def retry_all(site: CurrentSite, body: Selection) -> Response:
    """Retry every matching call, questions and approvals aside, and return those that were retried."""
    return _json(await site.reach.review.retry_all(agent=body.agent, reason=body.reason, by=body.by))


@router.post("/review/discard", responses=_gives(list[ReviewItem]))
async def discard_all(site: CurrentSite, body: Selection) -> Response:
    """Discard every matching call, and return those that were discarded."""
    return _json(await site.reach.review.discard_all(agent=body.agent, reason=body.reason, by=body.by))


@router.post("/review/{message_id}/retry", status_code=204)
async def retry(site: CurrentSite, message_id: str, body: Retry | None = None) -> None:
    """Run a call in review, or a failed one, again. If it has cleaned up, give `from_start` or `keep`."""
    body = body or Retry()
    await site.reach.review.retry(
        message_id,
        payload=body.edit,
        max_tokens=body.max_tokens,
        max_cost=body.max_cost,
        from_start=body.from_start,
        keep=body.keep,
        by=body.by,
        edition=body.edition,
    )


@router.post("/review/{message_id}/approve", status_code=204)
async def approve(site: CurrentSite, message_id: str, body: Edit | None = None) -> None:
    """Start a call that waits for approval. `discard` denies it."""
    body = body or Edit()
    await site.reach.review.approve(message_id, payload=body.edit, by=body.by, edition=body.edition)


@router.post("/review/{message_id}/complete", status_code=204)
async def complete(site: CurrentSite, message_id: str, body: Completion) -> None:
    """Give a call its result, or a question its answer."""
    await site.reach.review.complete(message_id, body.result, by=body.by, edition=body.edition)


@router.post("/review/{message_id}/discard", status_code=204)
async def discard(site: CurrentSite, message_id: str, body: OnOneCall | None = None) -> None:
    """Cancel a call in review. Its parent gets `CallFailed`."""
    body = body or OnOneCall()
    await site.reach.review.discard(message_id, by=body.by, edition=body.edition)


@router.post("/review/{message_id}/rollback", status_code=204)
async def rollback(site: CurrentSite, message_id: str, body: Edit | None = None) -> None:
    """Run a finished call and its ancestors again."""
    body = body or Edit()
    await site.reach.review.rollback(message_id, payload=body.edit, by=body.by, edition=body.edition)
