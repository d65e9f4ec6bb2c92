"""Starting a task."""

import secrets
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Request, Response
from msgspec import UNSET, json

from reach_console import words
from reach_console.access import redirect
from reach_console.editor import Editor, EditorForm
from reach_console.errors import status_of
from reach_console.forms import OUT_OF_DATE, is_own_form, once, typed_in
from reach_console.rendering import page
from reach_console.site import CurrentSite, Site
from reach_core import LANES, Lane, NotFound, Profile, Task, UsageError

router = APIRouter()
editing = APIRouter()


class StartForm(EditorForm):
    priority: Lane | Literal[""] = ""
    key: str = ""


@router.get("/start")
async def show(request: Request, site: CurrentSite, agent: str = "") -> Response:
    if not agent:
        return await page(request, "agents.html", profiles=await site.profiles())
    profile = await _profile(site, agent)
    return await _page(request, site, profile, StartForm(), Editor.of(profile.input_schema))


@editing.post("/start")
async def start(request: Request, site: CurrentSite, agent: str, form: Annotated[StartForm, Form()]) -> Response:
    profile = await _profile(site, agent)
    editor = Editor(profile.input_schema, form.format, form.original, typed_in(request))
    if not is_own_form(request):
        return await _page(request, site, profile, form, editor, OUT_OF_DATE, 403)
    try:
        if form.switch:
            return await _page(request, site, profile, form, editor.switched())
        task = await once(request, lambda: _submit(site, agent, form, editor))
    except UsageError as error:
        return await _page(request, site, profile, form, editor, words.plain(str(error)), status_of(error))
    return redirect(request, f"/tasks/{task.id}")


async def _profile(site: Site, agent: str) -> Profile:
    if not (profile := (await site.profiles()).get(agent)):
        raise NotFound(f"There is no agent called {agent!r}.")
    return profile


async def _submit(site: Site, agent: str, form: StartForm, editor: Editor) -> Task[Any]:
    intake, value = await site.intake(agent), await editor.read(form.file)
    if value is UNSET and any(field.path for field in editor.fields):
        value = {}  # every field keeps its default
    if value is UNSET:
        intake.from_nothing()
    payload = None if value is UNSET else intake.from_json(json.encode(value))
    target = site.reach.installed.get(agent, agent)
    return await site.reach.submit(target, payload, priority=form.priority or None, key=form.key.strip() or None)


async def _page(
    request: Request,
    site: Site,
    profile: Profile,
    form: StartForm,
    editor: Editor,
    refusal: str = "",
    status: int = 200,
) -> Response:
    return await page(
        request,
        "start.html",
        status,
        profile=profile,
        form=form,
        editor=editor,
        refusal=refusal,
        lanes=LANES,
        serial=secrets.token_hex(8),  # tells a second task with the same input from a double click
    )
