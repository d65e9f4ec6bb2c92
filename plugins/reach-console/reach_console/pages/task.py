"""One task. `/review/{message_id}` is the same page, opened at one call: all that a notice's link can reach."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from math import ceil
from typing import Annotated, Literal
from urllib.parse import quote

from fastapi import APIRouter, Depends, Form, Query, Request, Response
from msgspec import json

from reach_console import streams, words
from reach_console.access import visitor_of
from reach_console.addresses import here, path_of, redirect
from reach_console.diagnosis import diagnose
from reach_console.forms import Signed, once
from reach_console.pages import actions, panel
from reach_console.pages.actions import PostedAction, Unsent
from reach_console.rendering import page
from reach_console.site import CurrentSite, Site
from reach_console.timeline import Timeline
from reach_core import CallDetail, NotFound, State

router = APIRouter()
editing = APIRouter()

_PAGE = 200


@dataclass
class View:
    """The task that a URL names, and which of its calls to show."""

    site: Site
    base: str
    task_id: str
    call: str | None
    state: State | None
    agent: str | None
    page: int | None
    sort: str

    async def open(self, message_id: str) -> CallDetail:
        """The one way to a call's contents, so that a link never shows another task's."""
        with suppress(NotFound):
            if (detail := await self.site.reach.call(message_id)).call.task_id == self.task_id:
                return detail
        raise NotFound(f"task {self.task_id} has no call {message_id!r}")


async def _view(
    request: Request,
    site: CurrentSite,
    id: str,
    call: str | None = None,
    state: State | None = None,
    agent: str | None = None,
    page: Annotated[int | None, Query(ge=1)] = None,
    sort: Literal["", "time"] = "",
) -> View:
    if path_of(request).startswith("/tasks/"):
        return View(site, f"/tasks/{quote(id)}", id, call, state, agent, page, sort)
    task_id = (await site.reach.call(id)).call.task_id
    return View(site, f"/review/{id}", task_id, call or id, state, agent, page, sort)


CurrentView = Annotated[View, Depends(_view)]


@router.get("/tasks/{id}")
@router.get("/review/{id}")
async def show(request: Request, view: CurrentView) -> Response:
    if view.call and panel.wants_panel_only(request):
        return await panel.render_panel(request, await view.open(view.call), view.base)
    return await _page(request, view)


@editing.post("/tasks/{id}")
@editing.post("/review/{id}")
async def act(request: Request, view: CurrentView, form: PostedAction) -> Response:
    view.call = form.call
    if unsent := await actions.act(request, form):
        return await _page(request, view, unsent)
    return redirect(request, here(request, call=form.call, done=form.outcome))


@router.post("/tasks/{id}/cancel")
async def cancel(request: Request, view: CurrentView, form: Annotated[Signed, Form()]) -> Response:
    task = view.site.reach.task(view.task_id)
    cancelled = await once(request, lambda: task.cancel(by=form.by(visitor_of(request))))
    return redirect(request, f"{view.base}?done={'cancel' if cancelled else 'too_late'}")


@router.get("/tasks/{id}/cancel")
async def back_from_sign_in(request: Request, view: CurrentView) -> Response:
    return redirect(request, f"{view.base}?done=nothing")


@router.get("/tasks/{id}/stream")
@router.get("/review/{id}/stream")
async def stream(view: CurrentView, after: streams.Position) -> Response:
    return await streams.follow(view.site, view.task_id, after)


@router.get("/tasks/{id}/calls/{message_id}/{part}.json")
@router.get("/review/{id}/calls/{message_id}/{part}.json")
async def download(
    view: CurrentView, message_id: str, part: Literal["input", "output", "call", "conversation"]
) -> Response:
    detail = await view.open(message_id)
    parts = {"input": detail.request.payload, "output": detail.reply and detail.reply.payload, "call": detail}
    value = parts[part] if part in parts else await view.site.reach.exchanges(message_id)
    disposition = f'attachment; filename="{detail.call.message_id}-{part}.json"'
    return Response(json.encode(value), media_type="application/json", headers={"Content-Disposition": disposition})


async def _page(request: Request, view: View, unsent: Unsent | None = None) -> Response:
    reach = view.site.reach
    task = reach.task(view.task_id)
    trace = await task.trace()
    ahead = words.task_ahead((await task.status()).reason) if trace.calls[0].session else None
    timeline = Timeline(trace.calls, await reach.overview.now())
    findings = diagnose(timeline, trace.state, await reach.overview.served(view.task_id), is_in_line=bool(ahead))
    chosen = view.call or findings[0].call.message_id
    is_shown = panel.is_shown(request, chosen, timeline)
    asked = [each.call.message_id for each in findings if each.kind == "question"]
    rows = timeline.longest_first() if view.sort else list(timeline.rows())
    rows = [r for r in rows if view.state in (None, r.call.state) and view.agent in (None, r.call.agent)]
    position = next((n for n, row in enumerate(rows) if row.call.message_id == view.call), 0)
    pages = max(1, ceil(len(rows) / _PAGE))
    number = min(view.page or position // _PAGE + 1, pages)
    return await page(
        request,
        "task.html",
        unsent.status if unsent else 200,
        base=view.base,
        trace=trace,
        timeline=timeline,
        findings=findings,
        ahead=ahead,
        unread=await view.site.unread_signals(view.task_id),
        questions={id: (await view.open(id)).request for id in asked},
        counts=Counter(call.state for call in trace.calls),
        rows=rows[(number - 1) * _PAGE : number * _PAGE],
        page=number,
        pages=pages,
        chosen=chosen,
        panel=None if is_shown else await panel.open_panel(request, await view.open(chosen), timeline, unsent),
    )
