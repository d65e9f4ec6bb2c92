"""Starting, reading and cancelling tasks."""

import asyncio
import json
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import AwareDatetime

from reach_console import streams
from reach_console.api.shapes import Cancelled, Limit, Outcome, Signed, Submission, Submitted, gives, respond
from reach_console.labels import read_labels
from reach_console.site import CurrentSite, Site
from reach_core import CallDetail, CallFailed, InvalidPayload, NeedsReview, State, Task, TaskStatus

router = APIRouter()


@router.post("/tasks", status_code=202, responses=gives(Submitted, 202))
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
    return respond(Submitted(task.id), 202)


@router.get("/tasks", responses=gives(list[TaskStatus]))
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
    return respond(found)


@router.get("/tasks/{task_id}", responses=gives(TaskStatus))
async def status(site: CurrentSite, task_id: str) -> Response:
    """`reason` says why the task failed, or what it waits for."""
    return respond(await site.reach.task(task_id).status())


@router.get("/tasks/{task_id}/result", responses=gives(Outcome, 200, 202, 409))
async def result(site: CurrentSite, task_id: str, wait: Annotated[float, Query(ge=0, le=300)] = 0) -> Response:
    """Wait up to `wait` seconds. 200: completed. 202: unfinished, or in review. 409: failed or cancelled."""
    task = site.reach.task(task_id)
    while True:
        try:
            return respond(Outcome(task_id, State.COMPLETED, await _result_within(site, task, wait)))
        except CallFailed as error:
            state = (await task.status()).state
            return respond(Outcome(task_id, state, error=error.reason, message_id=error.message_id), 409)
        except NeedsReview as error:
            return respond(Outcome(task_id, State.MANUAL_REVIEW, reason=error.reason, message_id=error.message_id), 202)
        except TimeoutError:
            if not (now := await task.status()).ended_at:  # else it has ended just now
                return respond(Outcome(task_id, now.state, reason=now.reason), 202)


@router.get("/tasks/{task_id}/trace", responses=gives(dict[str, Any]))
async def trace(site: CurrentSite, task_id: str) -> Response:
    """What `reach trace --json` prints: `task_id`, `state`, `usage`, and `calls` in time order."""
    return respond((await site.reach.task(task_id).trace()).as_json())


@router.get(
    "/tasks/{task_id}/stream",
    response_class=Response,
    responses={200: {"content": {"text/event-stream": {}}}, 204: {"description": "The reader has had `end`."}},
)
async def stream(site: CurrentSite, task_id: str, after: streams.Position) -> Response:
    """The task's events as they come, up to `end`. Leaving early does not affect the task."""
    return await streams.follow(site, task_id, after)


@router.post("/tasks/{task_id}/cancel", responses=gives(Cancelled))
async def cancel(site: CurrentSite, task_id: str, body: Signed | None = None) -> Response:
    """`cancelled` is false if the task had already ended."""
    return respond(Cancelled(await site.reach.task(task_id).cancel(by=(body or Signed()).by)))


@router.get("/calls/{message_id}", responses=gives(CallDetail))
async def call(site: CurrentSite, message_id: str) -> Response:
    """One call's messages, prompts, answers and exceptions, and what operators did to it."""
    return respond(await site.reach.call(message_id))


async def _result_within(site: Site, task: Task[Any], seconds: float) -> Any:
    """As `task.result`, but the time is also up when the console stops."""
    waiting = asyncio.create_task(task.result(seconds))
    try:
        await asyncio.wait([waiting, site.stopping], return_when=asyncio.FIRST_COMPLETED)
        return waiting.result() if waiting.done() else await task.result(0)
    finally:
        waiting.cancel()


def _as_json(payload: object) -> bytes:
    try:
        return json.dumps(payload, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
    except (ValueError, RecursionError) as error:  # Python's parser lets NaN and half a surrogate pair through
        raise InvalidPayload(f"the payload is not valid JSON: {error}") from None
