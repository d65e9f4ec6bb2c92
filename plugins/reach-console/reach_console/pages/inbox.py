"""The calls that wait for a person."""

from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Form, Request, Response

from reach_console.access import here, redirect, visitor_of
from reach_console.pages import panel
from reach_console.pages.panel import PostedAction, Refusal, Signed
from reach_console.rendering import page
from reach_console.site import CurrentSite, Site

router = APIRouter()

_PAGE = 50
_MOST_COUNTED = 1000


@dataclass
class View:
    site: Site
    agent: str | None
    reason: str | None
    after: str
    call: str | None


async def _view(site: CurrentSite, agent: str = "", reason: str = "", after: str = "", call: str = "") -> View:
    return View(site, agent or None, reason.strip() or None, after, call or None)


CurrentView = Annotated[View, Depends(_view)]


class BulkForm(Signed):
    action: Literal["retry", "discard"]


@router.get("/review")
async def show(request: Request, view: CurrentView) -> Response:
    if view.call and panel.wants_panel_only(request):
        return await panel.render_panel(request, await view.site.reach.call(view.call), "")
    return await _page(request, view)


@router.post("/review")
async def act(request: Request, view: CurrentView, form: PostedAction) -> Response:
    view.call = form.call
    if refusal := await panel.act(request, form):
        return await _page(request, view, refusal)
    return redirect(request, here(request, call=None, done=form.action))


@router.post("/review-all")
async def act_on_all(request: Request, view: CurrentView, form: Annotated[BulkForm, Form()]) -> Response:
    review = view.site.reach.review
    action = review.retry_all if form.action == "retry" else review.discard_all
    done = await action(agent=view.agent, reason=view.reason, by=form.by(visitor_of(request)))
    query = {"agent": view.agent or "", "reason": view.reason or "", "done": f"{form.action}_all", "count": len(done)}
    return redirect(request, f"/review?{urlencode(query)}")


async def _page(request: Request, view: View, refusal: Refusal | None = None) -> Response:
    reach = view.site.reach
    matching = await reach.review.list(agent=view.agent, reason=view.reason, limit=_MOST_COUNTED)
    items = matching
    if view.after:
        items = await reach.review.list(agent=view.agent, reason=view.reason, after=view.after, limit=_PAGE + 1)
    chosen = view.call or (items[0].message_id if items else None)
    detail = await reach.call(chosen) if chosen else None
    is_shown = bool(detail and panel.is_shown(request, detail.call))
    return await page(
        request,
        "inbox.html",
        refusal.status if refusal else 200,
        base="",
        items=items[:_PAGE],
        has_more=len(items) > _PAGE,
        total=f"{len(matching):,}" + "+" * (len(matching) == _MOST_COUNTED),
        groups=Counter((item.agent, item.code) for item in matching).most_common(8),
        agents=sorted({*await view.site.profiles(), view.agent or ""} - {""}),
        chosen=chosen,
        panel=await panel.open_panel(request, detail, refusal) if detail and not is_shown else None,
    )
