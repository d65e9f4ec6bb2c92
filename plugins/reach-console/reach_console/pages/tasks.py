"""The list of tasks."""

import re
from contextlib import suppress
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from reach_console.addresses import redirect
from reach_console.labels import read_typed, read_typed_labels
from reach_console.rendering import page
from reach_console.search import search
from reach_console.site import CurrentSite
from reach_console.windows import WINDOWS, Window, start_of
from reach_core import NotFound, State, TaskStatus, UsageError

router = APIRouter()

_PAGE = 50


@router.get("/tasks")
async def show(
    request: Request,
    site: CurrentSite,
    q: Annotated[str, Query(max_length=2000)] = "",
    state: State | None = None,
    agent: str = "",
    session: str = "",
    label: str = "",
    batch: str = "",
    window: Window | Literal[""] = "",
    before: str | None = None,
) -> Response:
    reach, text = site.reach, q.strip()
    if re.fullmatch("[0-9a-f]{24}", id := text.lower()):
        with suppress(NotFound):  # it may still be a key
            task_id = (await reach.call(id)).call.task_id
            return redirect(request, f"/tasks/{task_id}" if id == task_id else f"/tasks/{task_id}?call={id}")
    found: list[TaskStatus] = []
    refusal = ""
    try:
        found = await search(
            site,
            text,
            states=_tab(state),
            agent=agent or None,
            session=read_typed(session) or None,
            labels=read_typed_labels([label, f"batch={batch}"] if batch.strip() else [label]),
            since=await start_of(window, reach) if window else None,
            before=before,
            limit=_PAGE + 1,
        )
    except UsageError as error:
        refusal = str(error)
    is_narrowed, hides_matches = any((state, agent, session, label, batch, window)), False
    if text and is_narrowed:
        everywhere = await search(site, text, before=before, limit=_PAGE)
        hides_matches = not {task.task_id for task in everywhere} <= {task.task_id for task in found}
    return await page(
        request,
        "tasks.html",
        422 if refusal else 200,
        refusal=refusal,
        tasks=found[:_PAGE],
        hides_matches=hides_matches,
        has_more=len(found) > _PAGE,
        agents=sorted({*await site.profiles(), agent} - {""}),
        windows=WINDOWS,
        is_filtered=any((text, is_narrowed, before)),
        has_workers=bool(await site.reach.overview.served()),
    )


def _tab(state: State | None) -> list[State | None]:
    """A task has the state of its first call, which waits while its children run. So one tab lists both."""
    return [State.PROCESSING, State.SUSPENDED] if state is State.PROCESSING else [state]
