"""Sending a signal by hand."""

import secrets
from typing import Annotated, Any

from fastapi import APIRouter, Form, Query, Request, Response

from reach_console import words
from reach_console.access import redirect
from reach_console.editor import Editor, EditorForm
from reach_console.errors import status_of
from reach_console.forms import OUT_OF_DATE, is_own_form, once, typed_in
from reach_console.rendering import page
from reach_console.site import CurrentSite, Site
from reach_core import Conflict, Task, UsageError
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
    return await _page(request, task, name, SignalForm(), Editor.of(schemas.get(name, {})))


@editing.post("/tasks/{id}/signal")
async def send(
    request: Request, site: CurrentSite, id: str, name: Name, form: Annotated[SignalForm, Form()]
) -> Response:
    task = site.reach.task(id)
    editor = Editor((await task.signal_schemas()).get(name, {}), form.format, form.original, typed_in(request))
    if not is_own_form(request):
        return await _page(request, task, name, form, editor, OUT_OF_DATE, 403)
    try:
        if form.switch:
            return await _page(request, task, name, form, editor.switched())
        await once(request, lambda: _send(site, task, name, form, editor))
    except (Conflict, UsageError) as error:
        return await _page(request, task, name, form, editor, words.plain(str(error)), status_of(error))
    return redirect(request, f"/tasks/{task.id}?done=signal")


async def _send(site: Site, task: Task[Any], name: str, form: SignalForm, editor: Editor) -> None:
    value = await editor.read_new(form.file, Intake(name, None, editor.schema, site.reach.config.limits))
    if not await task.send(name, value, key=form.key.strip() or None):
        raise Conflict("the task has already had this signal with this key")


async def _page(
    request: Request,
    task: Task[Any],
    name: str,
    form: SignalForm,
    editor: Editor,
    refusal: str = "",
    status: int = 200,
) -> Response:
    return await page(
        request,
        "signal.html",
        status,
        task=await task.status(),
        known=list(await task.signal_schemas()),
        name=name,
        form=form,
        editor=editor,
        refusal=refusal,
        serial=secrets.token_hex(8),  # tells a second signal with the same value from a double click
    )
