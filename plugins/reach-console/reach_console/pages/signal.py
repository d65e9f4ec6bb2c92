"""Sending a signal by hand."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, Query, Request, Response

from reach_console.addresses import redirect
from reach_console.drafts import Draft, carry_out
from reach_console.editor import Editor, EditorForm
from reach_console.rendering import page
from reach_console.site import CurrentSite
from reach_core import Conflict, Task
from reach_core.cli import Intake

router = APIRouter()
editing = APIRouter()

Name = Annotated[str, Query(alias="signal")]


class SignalForm(EditorForm):
    key: str = ""


@router.get("/tasks/{id}/signal")
async def show(request: Request, site: CurrentSite, id: str, name: Name = "") -> Response:
    task, name = site.reach.task(id), name.strip()
    schemas = await task.signal_schemas()
    if not name and len(schemas) == 1:
        [name] = schemas
    return await _page(request, task, name, Draft(SignalForm(), Editor.of(schemas.get(name, {}))))


@editing.post("/tasks/{id}/signal")
async def send(
    request: Request, site: CurrentSite, id: str, name: Name, form: Annotated[SignalForm, Form()]
) -> Response:
    task = site.reach.task(id)

    async def store(editor: Editor) -> None:
        value = await editor.read_new(form.file, Intake(name, None, editor.schema, site.reach.config.limits))
        if not await task.send(name, value, key=form.key.strip() or None):
            raise Conflict("the task has already had this signal with this key")

    if draft := await carry_out(request, form, (await task.signal_schemas()).get(name, {}), store):
        return await _page(request, task, name, draft)
    return redirect(request, f"/tasks/{task.id}?done=signal")


async def _page(request: Request, task: Task[Any], name: str, draft: Draft[SignalForm]) -> Response:
    status, known = await task.status(), list(await task.signal_schemas())
    return await page(request, "signal.html", draft.status, task=status, known=known, name=name, draft=draft)
