"""Starting a task."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Request, Response

from reach_console.addresses import redirect
from reach_console.drafts import Draft, carry_out
from reach_console.editor import Editor, EditorForm
from reach_console.labels import read_typed, read_typed_labels
from reach_console.rendering import page
from reach_console.site import CurrentSite, Site, site_of
from reach_core import Lane, NotFound, Profile, Task

router = APIRouter()
editing = APIRouter()


class StartForm(EditorForm):
    priority: Lane | Literal[""] = ""
    key: str = ""
    session: str = ""
    labels: str = ""
    """NAME=VALUE, one to a line."""


@router.get("/start")
async def show(request: Request, site: CurrentSite, agent: str = "") -> Response:
    if not agent:
        return await page(request, "agents.html", profiles=await site.profiles())
    profile = await _profile(site, agent)
    return await page(request, "start.html", profile=profile, draft=Draft(StartForm(), Editor.of(profile.input_schema)))


@editing.post("/start")
async def start(request: Request, site: CurrentSite, agent: str, form: Annotated[StartForm, Form()]) -> Response:
    outcome = await submit(request, agent, form, read_typed(form.session) or None)
    if isinstance(outcome, Draft):
        return await page(request, "start.html", outcome.status, profile=await _profile(site, agent), draft=outcome)
    return redirect(request, f"/tasks/{outcome.id}")


async def submit(request: Request, agent: str, form: StartForm, session: str | None) -> Task[Any] | Draft[StartForm]:
    """Start the task, or give the form back."""
    site = site_of(request)

    async def store(editor: Editor) -> Task[Any]:
        return await site.reach.submit(
            site.reach.installed.get(agent, agent),
            await editor.read_new(form.file, await site.intake(agent)),
            priority=form.priority or None,
            key=form.key.strip() or None,
            session=session,
            labels=read_typed_labels(form.labels.split("\n")),
        )

    return await carry_out(request, form, (await _profile(site, agent)).input_schema, store)


async def _profile(site: Site, agent: str) -> Profile:
    if not (profile := (await site.profiles()).get(agent)):
        raise NotFound(f"There is no agent called {agent!r}.")
    return profile
