"""A session: its tasks as the turns of a conversation, and a form for the next."""

import asyncio
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Request, Response
from msgspec import Raw

from reach_console.addresses import redirect
from reach_console.drafts import Draft
from reach_console.editor import Editor
from reach_console.labels import for_next_turn
from reach_console.pages import start
from reach_console.pages.start import StartForm
from reach_console.rendering import page
from reach_console.site import CurrentSite, Site
from reach_core import Call, NotFound, Reach, State, TaskStatus, Turn

router = APIRouter()
editing = APIRouter()

_PAGE = 20


@dataclass
class SessionTask:
    status: TaskStatus
    payload: Raw
    call: Call
    """Its first call, or the last one that this was handed over to."""
    turns: list[Turn]
    """Those in which the model of one of these calls used tools."""
    result: Raw | None


@router.get("/session")
async def show(request: Request, site: CurrentSite, name: str, before: str | None = None) -> Response:
    return await _page(request, site, name, before=before)


@editing.post("/session")
async def write(
    request: Request, site: CurrentSite, name: str, agent: str, form: Annotated[StartForm, Form()]
) -> Response:
    outcome = await start.submit(request, agent, form, name)
    if isinstance(outcome, Draft):
        return await _page(request, site, name, agent=agent, draft=outcome)
    return redirect(request, f"/session?{urlencode({'name': name})}#next")


async def _page(
    request: Request,
    site: Site,
    name: str,
    *,
    before: str | None = None,
    agent: str = "",
    draft: Draft[StartForm] | None = None,
) -> Response:
    found = await site.reach.tasks(session=name, before=before, limit=_PAGE + 1)
    if not found:
        raise NotFound(f"The session {name!r} has no tasks. Retention may have deleted them.")
    profile = (await site.profiles()).get(agent or found[0].agent)
    if profile and not draft:
        draft = Draft(StartForm(labels=for_next_turn(found[0].labels)), Editor.of(profile.input_schema))
    return await page(
        request,
        "session.html",
        draft.status if draft else 200,
        name=name,
        tasks=await asyncio.gather(*(_read(site.reach, status) for status in reversed(found[:_PAGE]))),
        has_more=len(found) > _PAGE,
        profile=profile,
        draft=draft,
    )


async def _read(reach: Reach, status: TaskStatus) -> SessionTask:
    if not status.ended_at:
        status = await reach.task(status.task_id).status()  # which says better what it waits for
    chain = [await reach.call(status.task_id)]
    while successor := chain[-1].call.successor:
        chain.append(await reach.call(successor))
    exchanges = [exchange for detail in chain for exchange in await reach.exchanges(detail.call.message_id)]
    turns = [turn for exchange in exchanges for turn in exchange.turns if turn.tools]
    reply = chain[-1].reply if status.state is State.COMPLETED else None
    return SessionTask(status, chain[0].request.payload, chain[-1].call, turns, reply.payload if reply else None)
