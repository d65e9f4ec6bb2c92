"""What holds for every form: it comes from the console's own page, it acts once, and a refusal gives its text back."""

import asyncio
from collections.abc import Callable, Coroutine
from hashlib import sha256
from typing import Any, TypeVar

from fastapi import HTTPException, Request
from pydantic import BaseModel, Field

from reach_console.access import Visitor, claim_form
from reach_console.fields import MOST_FIELDS
from reach_console.site import site_of

_T = TypeVar("_T")

MOST_PARTS = MOST_FIELDS + 20
LARGEST_KEPT = 4 * 1024 * 1024
"""How much is read from someone who is not signed in, only to give it back."""
OUT_OF_DATE = "This form was opened under an earlier sign-in, or came from another site. Check it, and send it again."

_REPEATS_WITHIN = 10


class Signed(BaseModel):
    name: str = Field("", max_length=80)

    def by(self, visitor: Visitor) -> str:
        """Everyone shares the token, so a name is only what its owner says."""
        way = "link" if visitor.only_call else "console"
        return f"{name} ({way})" if (name := " ".join(self.name.split())) else f"someone ({way})"


async def keep_form(request: Request) -> None:
    """A dependency of every page. Should anything fail from here on, the error page has the form's text."""
    if request.method == "POST":
        form = await request.form()
        request.state.sent = {name: text.replace("\r\n", "\n") for name, text in form.items() if isinstance(text, str)}


async def keep_strangers_form(request: Request) -> None:
    length = request.headers.get("content-length", "")
    if length.isdecimal() and int(length) <= LARGEST_KEPT:
        try:
            await keep_form(request)
        finally:
            await request.close()


def sent_with(request: Request) -> dict[str, str]:
    return getattr(request.state, "sent", {})


def typed_in(request: Request) -> dict[str, str]:
    """The fields of the form's editor."""
    return {name: text for name, text in sent_with(request).items() if name.partition("/")[0] == "value"}


def is_own_form(request: Request) -> bool:
    """Whether the form is from a page that the console gave this visitor."""
    return claim_form(request, sent_with(request).get("form_key", ""))


async def check_form(request: Request) -> None:
    """A dependency of every page but those with an editor, where `carry_out` shows the form again."""
    if request.method == "POST" and not is_own_form(request):
        raise HTTPException(403, OUT_OF_DATE)


async def once(request: Request, act: Callable[[], Coroutine[Any, Any, _T]]) -> _T:
    """Act, unless this very form has just been sent, as by a double click. The repeat then shares the outcome."""
    recent = site_of(request).recent_actions
    mark = sha256(repr((request.url.path, (await request.form()).multi_items())).encode()).digest()

    def forget(done: asyncio.Task[_T]) -> None:
        has_failed = done.cancelled() or done.exception()
        done.get_loop().call_later(0 if has_failed else _REPEATS_WITHIN, recent.pop, mark)

    if mark not in recent:
        recent[mark] = asyncio.create_task(act())
        recent[mark].add_done_callback(forget)
    outcome: _T = await asyncio.shield(recent[mark])
    return outcome
