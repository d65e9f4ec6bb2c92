"""Starting a task."""

import secrets
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Request, Response

from reach_console import words
from reach_console.access import redirect
from reach_console.editor import Editor, EditorForm
from reach_console.errors import status_of
from reach_console.forms import OUT_OF_DATE, is_own_form, once, typed_in
from reach_console.rendering import page
from reach_console.search import read_labels
from reach_console.site import CurrentSite, Site, site_of
from reach_core import Lane, NotFound, Profile, Task, UsageError

router = APIRouter()
editing = APIRouter()


class StartForm(EditorForm):
    priority: Lane | Literal[""] = ""
    key: str = ""
    session: str = ""
    labels: str = ""
    """NAME=VALUE, one to a line."""


@dataclass
class Draft:
    """The form for a task that has not been started."""

    profile: Profile
    form: StartForm
    editor: Editor
    refusal: str = ""
    status: int = 200
    serial: str = field(default_factory=lambda: secrets.token_hex(8))
    """Tells a second task with the same input from a double click."""


@router.get("/start")
async def show(request: Request, site: CurrentSite, agent: str = "") -> Response:
    if not agent:
        return await page(request, "agents.html", profiles=await site.profiles())
    profile = await _profile(site, agent)
    return await page(request, "start.html", draft=Draft(profile, StartForm(), Editor.of(profile.input_schema)))


@editing.post("/start")
async def start(request: Request, agent: str, form: Annotated[StartForm, Form()]) -> Response:
    outcome = await submit(request, agent, form, form.session.strip() or None)
    if isinstance(outcome, Draft):
        return await page(request, "start.html", outcome.status, draft=outcome)
    return redirect(request, f"/tasks/{outcome.id}")


async def submit(request: Request, agent: str, form: StartForm, session: str | None) -> Task[Any] | Draft:
    """Start the task, or give the form back."""
    site = site_of(request)
    profile = await _profile(site, agent)
    editor = Editor(profile.input_schema, form.format, form.original, typed_in(request))
    if not is_own_form(request):
        return Draft(profile, form, editor, OUT_OF_DATE, 403)
    try:
        if form.switch:
            return Draft(profile, form, editor.switched())
        return await once(request, lambda: _store(site, agent, form, editor, session))
    except UsageError as error:
        return Draft(profile, form, editor, words.plain(str(error)), status_of(error))


async def _profile(site: Site, agent: str) -> Profile:
    if not (profile := (await site.profiles()).get(agent)):
        raise NotFound(f"There is no agent called {agent!r}.")
    return profile


async def _store(site: Site, agent: str, form: StartForm, editor: Editor, session: str | None) -> Task[Any]:
    return await site.reach.submit(
        site.reach.installed.get(agent, agent),
        await editor.read_new(form.file, await site.intake(agent)),
        priority=form.priority or None,
        key=form.key.strip() or None,
        session=session,
        labels=read_labels(line for line in form.labels.splitlines() if line.strip()),
    )
