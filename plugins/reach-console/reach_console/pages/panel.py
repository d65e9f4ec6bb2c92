"""One call, opened beside a timeline or the inbox, and the actions that its forms ask for."""

import codecs
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import Form, HTTPException, Request, Response, UploadFile
from msgspec import UNSET, json
from pydantic import AfterValidator, BaseModel, Field

from reach_console import values
from reach_console.access import Visitor, visitor_of
from reach_console.errors import status_of
from reach_console.rendering import render
from reach_console.site import Site, site_of
from reach_console.values import Editor, Format
from reach_core import Call, CallDetail, Conflict, State, UsageError

Verb = Literal["retry", "complete", "discard", "rollback"]


class Signed(BaseModel):
    name: str = Field("", max_length=80)

    def by(self, visitor: Visitor) -> str:
        """Everyone shares the token, so a name is only what its owner says."""
        way = "link" if visitor.only_call else "console"
        return f"{name} ({way})" if (name := " ".join(self.name.split())) else f"someone ({way})"


class ActionForm(Signed):
    call: str
    action: Verb
    edition: int
    value: Annotated[str, AfterValidator(lambda text: text.replace("\r\n", "\n"))] = ""
    format: Format | None = None
    """`None` if the form has no text box."""
    file: UploadFile | None = None
    max_tokens: Annotated[int, Field(gt=0)] | Literal[""] = ""
    max_cost: Annotated[float, Field(gt=0, allow_inf_nan=False)] | Literal[""] = ""


PostedAction = Annotated[ActionForm, Form()]


@dataclass
class Refusal:
    form: ActionForm
    message: str
    status: int


@dataclass
class Panel:
    detail: CallDetail
    stamp: str
    editors: dict[Verb, Editor | None]
    """What the visitor may do to the call."""
    is_served: bool
    refusal: Refusal | None


def stamp_of(call: Call) -> str:
    """Changes whenever the call's panel would, so that a live page need not read its payloads again."""
    return f"{call.message_id}.{call.edition}.{call.state}.{len(call.history)}.{call.attempts}.{call.usage.tokens}"


def is_shown(request: Request, call: Call) -> bool:
    return request.headers.get("reach-shown") == stamp_of(call)


def wants_panel_only(request: Request) -> bool:
    return request.headers.get("reach-part") == "panel"


async def render_panel(request: Request, detail: CallDetail, base: str) -> Response:
    now = await site_of(request).reach.overview.now()
    return render(request, "panel.html", panel=await open_panel(request, detail), base=base, now=now)


async def open_panel(request: Request, detail: CallDetail, refusal: Refusal | None = None) -> Panel:
    site, call = site_of(request), detail.call
    editors = {verb: await _editor(site, detail, verb) for verb in _verbs(call, visitor_of(request))}
    if refusal and refusal.form.format and (editor := editors.get(refusal.form.action)):
        editor.text, editor.format = refusal.form.value, refusal.form.format
    is_served = call.answer_schema is not None or (call.agent, call.lane) in await site.served()
    return Panel(detail, stamp_of(call), editors, is_served, refusal)


async def act(request: Request, form: ActionForm) -> Refusal | None:
    """Do what the form asks, or say why not."""
    visitor = visitor_of(request)
    beyond_its_call = form.action == "rollback" or form.max_tokens or form.max_cost
    if not visitor.may_act_on(form.call) or (visitor.only_call and beyond_its_call):
        raise HTTPException(403, "This link can retry, complete or discard its own call. Sign in to do more.")
    try:
        await _apply(site_of(request), form, form.by(visitor))
    except (Conflict, UsageError) as error:
        return Refusal(form, str(error), status_of(error))
    return None


def _verbs(call: Call, visitor: Visitor) -> list[Verb]:
    if not visitor.may_act_on(call.message_id):
        return []
    is_question = call.answer_schema is not None
    if call.state is State.MANUAL_REVIEW:
        return ["complete", "discard"] if is_question else ["retry", "complete", "discard"]
    if call.state is State.FAILED:
        return ["retry", "complete"]
    return ["rollback"] if call.state is State.COMPLETED and not is_question and not visitor.only_call else []


async def _editor(site: Site, detail: CallDetail, verb: Verb) -> Editor | None:
    if verb == "discard":
        return None
    profile = (await site.profiles()).get(detail.call.agent)
    if verb == "complete":
        return values.blank_editor(detail.call.answer_schema or (profile.output_schema if profile else {}))
    return values.editor_for(bytes(detail.request.payload), profile.input_schema if profile else {})


async def _apply(site: Site, form: ActionForm, by: str) -> None:
    review, id, edition = site.reach.review, form.call, form.edition
    if form.action == "discard":
        return await review.discard(id, by=by, edition=edition)
    value = await _value(form)
    if form.action == "complete":
        if value is UNSET:
            raise UsageError("write the result first")
        return await review.complete(id, value, by=by, edition=edition)
    # An untouched payload is no edit, even if the agent's type would now spell it differently.
    if value is not UNSET and json.encode(value) == bytes((await site.reach.call(id)).request.payload):
        value = UNSET
    if form.action == "rollback":
        return await review.rollback(id, payload=value, by=by, edition=edition)
    max_tokens, max_cost = form.max_tokens or None, form.max_cost or None
    return await review.retry(id, payload=value, max_tokens=max_tokens, max_cost=max_cost, by=by, edition=edition)


async def _value(form: ActionForm) -> Any:
    if form.file and form.file.filename:
        return values.parse((await form.file.read()).removeprefix(codecs.BOM_UTF8), "json")
    return values.parse(form.value, form.format) if form.format else UNSET
