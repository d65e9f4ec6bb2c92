"""The calls that wait for a person."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Form, Request, Response
from pydantic import Field, Json

from reach_console.access import visitor_of
from reach_console.addresses import at_call, redirect
from reach_console.forms import Signed, once
from reach_console.pages import actions, panel
from reach_console.pages.actions import PostedAction, Unsent
from reach_console.rendering import page
from reach_console.site import CurrentSite, Site
from reach_console.timeline import Timeline
from reach_core import Conflict, NotFound, ReviewItem

router = APIRouter()
editing = APIRouter()

_PAGE = 200
_MOST_COUNTED = 1000
_NOT_RETRIED_IN_BULK = ("approval", "question", "undone")


@dataclass
class View:
    site: Site
    agent: str | None
    code: str | None
    reason: str | None
    after: str
    call: str | None

    @property
    def filters(self) -> dict[str, str]:
        given = {"agent": self.agent, "code": self.code, "reason": self.reason}
        return {name: value for name, value in given.items() if value}

    async def items(self, after: str, limit: int) -> list[ReviewItem]:
        """The core filters by a code or by words of the reason. With both, the code is checked here."""
        review, found = self.site.reach.review, list[ReviewItem]()
        while len(found) < limit:
            batch = await review.list(agent=self.agent, reason=self.reason or self.code, after=after, limit=limit)
            found += [item for item in batch if self.code in (None, item.code)]
            if len(batch) < limit:
                break
            after = batch[-1].message_id
        return found[:limit]


async def _view(
    site: CurrentSite, agent: str = "", code: str = "", reason: str = "", after: str = "", call: str = ""
) -> View:
    return View(site, agent or None, code or None, reason.strip() or None, after, call or None)


CurrentView = Annotated[View, Depends(_view)]


class BulkForm(Signed):
    action: Literal["retry", "discard"]
    calls: Annotated[Json[dict[str, int]], Field(max_length=_PAGE)]
    """The edition of each call that the page showed, by message id."""


@router.get("/review")
async def show(request: Request, view: CurrentView) -> Response:
    if view.call and panel.wants_panel_only(request):
        return await panel.render_panel(request, await view.site.reach.call(view.call), "")
    return await _page(request, view)


@editing.post("/review")
async def act(request: Request, view: CurrentView, form: PostedAction) -> Response:
    view.call = form.call
    if unsent := await actions.act(request, form):
        return await _page(request, view, unsent)
    return redirect(request, at_call(request, None, done=form.outcome))


@router.post("/review-all")
async def act_on_all(request: Request, view: CurrentView, form: Annotated[BulkForm, Form()]) -> Response:
    review, by = view.site.reach.review, form.by(visitor_of(request))
    action = review.retry if form.action == "retry" else review.discard

    async def act_on(message_id: str, edition: int) -> bool:
        try:
            await action(message_id, by=by, edition=edition)
        except (Conflict, NotFound):  # someone else was first
            return False
        return True

    async def act_on_each() -> int:
        return sum(await asyncio.gather(*(act_on(*shown) for shown in form.calls.items())))

    outcome = {"done": f"{form.action}_all", "count": await once(request, act_on_each), "of": len(form.calls)}
    return redirect(request, f"/review?{urlencode({**view.filters, **outcome})}")


@router.get("/review-all")
async def back_from_sign_in(request: Request, view: CurrentView) -> Response:
    return redirect(request, f"/review?{urlencode(view.filters | {'done': 'nothing'})}")


async def _page(request: Request, view: View, unsent: Unsent | None = None) -> Response:
    reach = view.site.reach
    matching = await view.items("", _MOST_COUNTED)
    items = await view.items(view.after, _PAGE + 1) if view.after else matching
    shown, opened = items[:_PAGE], None
    if chosen := view.call or (items[0].message_id if items else None):
        detail = await reach.call(chosen)
        timeline = await Timeline.read(reach, detail.call.task_id)
        if not panel.is_shown(request, chosen, timeline):
            opened = await panel.open_panel(request, detail, timeline, unsent)
    return await page(
        request,
        "inbox.html",
        unsent.status if unsent else 200,
        base="",
        filters=view.filters,
        items=shown,
        has_more=len(items) > _PAGE,
        to_retry={item.message_id: item.edition for item in shown if item.code not in _NOT_RETRIED_IN_BULK},
        to_discard={item.message_id: item.edition for item in shown},
        total=f"{_MOST_COUNTED:,}+" if len(matching) == _MOST_COUNTED else len(matching),
        groups=Counter((item.agent, item.code) for item in matching).most_common(8),
        agents=sorted({*await view.site.profiles(), view.agent or ""} - {""}),
        chosen=chosen,
        panel=opened,
    )
