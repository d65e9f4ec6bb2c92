"""Doing what a call's form asks."""

from typing import Annotated, Literal

from fastapi import Form, HTTPException, Request
from msgspec import UNSET, json
from pydantic import Field

from reach_console.access import visitor_of
from reach_console.drafts import Draft, carry_out
from reach_console.editor import Editor, EditorForm
from reach_console.fields import Schema
from reach_console.forms import Signed, is_own_form
from reach_console.site import Site, site_of
from reach_core import Call, CallDetail, UsageError

Verb = Literal["retry", "approve", "complete", "discard", "rollback"]


class ActionForm(Signed, EditorForm):
    call: str
    action: Verb
    edition: int
    state: str = ""
    """The call's, when the form was shown."""
    max_tokens: Annotated[int, Field(gt=0)] | Literal[""] = ""
    max_cost: Annotated[float, Field(gt=0, allow_inf_nan=False)] | Literal[""] = ""
    earlier_results: Literal["", "forget", "keep"] = ""
    """What a retry does with them, if the call cleaned up after it failed."""
    is_answer: bool = False
    is_denial: bool = False

    @property
    def outcome(self) -> str:
        if self.is_denial:
            return "deny"
        return "answer" if self.is_answer and self.action == "complete" else self.action

    def is_behind(self, call: Call) -> bool:
        return self.edition != call.edition or self.state not in ("", call.state)


PostedAction = Annotated[ActionForm, Form()]
Unsent = Draft[ActionForm]


async def schema_for(site: Site, call: Call, verb: Verb) -> Schema:
    if call.answer_schema is not None:
        return call.answer_schema
    if not (profile := (await site.profiles()).get(call.agent)):
        return {}
    return profile.output_schema if verb == "complete" else profile.input_schema


async def act(request: Request, form: ActionForm) -> Unsent | None:
    """Do what the form asks, or give it back."""
    is_own_form(request)  # before the rights are read, since a form that was made for a link has only the link's
    site, visitor = site_of(request), visitor_of(request)
    beyond_its_call = form.action == "rollback" or form.max_tokens or form.max_cost
    if not visitor.may_act_on(form.call) or (visitor.only_call and beyond_its_call):
        raise HTTPException(403, "This link can retry, approve, complete or discard its own call. Sign in to do more.")
    detail = await site.reach.call(form.call)
    schema = await schema_for(site, detail.call, form.action)
    return await carry_out(request, form, schema, lambda editor: _apply(site, form, detail, editor, form.by(visitor)))


async def _apply(site: Site, form: ActionForm, detail: CallDetail, editor: Editor, by: str) -> None:
    review, id, edition = site.reach.review, form.call, form.edition
    if form.action == "discard":
        return await review.discard(id, by=by, edition=edition)
    value = await editor.read(form.file)
    if form.action == "complete":
        if value is UNSET:
            raise UsageError(f"write the {'result' if detail.call.answer_schema is None else 'answer'} first")
        return await review.complete(id, value, by=by, edition=edition)
    if value is UNSET and editor.fields:
        raise UsageError("write the input first")
    # An untouched payload is no edit, even if the agent's type would now spell it differently.
    if value is not UNSET and json.encode(value) == bytes(detail.request.payload):
        value = UNSET
    if form.action == "approve":
        return await review.approve(id, payload=value, by=by, edition=edition)
    if form.action == "rollback":
        return await review.rollback(id, payload=value, by=by, edition=edition)
    if detail.call.is_undone and not form.earlier_results:
        raise UsageError("choose whether to retry from the start, or to keep the call's results")
    max_tokens, max_cost = form.max_tokens or None, form.max_cost or None
    return await review.retry(
        id,
        payload=value,
        max_tokens=max_tokens,
        max_cost=max_cost,
        from_start=form.earlier_results == "forget",
        keep=form.earlier_results == "keep",
        by=by,
        edition=edition,
    )
