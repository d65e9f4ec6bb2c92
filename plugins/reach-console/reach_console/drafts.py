"""A form with an editor: it is carried out, or comes back as a draft with all that was typed."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from fastapi import Request

from reach_console import words
from reach_console.editor import Editor, EditorForm
from reach_console.errors import status_of
from reach_console.fields import Schema
from reach_console.forms import OUT_OF_DATE, is_own_form, once, typed_in
from reach_core import Conflict, UsageError

_Form = TypeVar("_Form", bound=EditorForm)
_T = TypeVar("_T")


@dataclass
class Draft(Generic[_Form]):
    """A form to show. It is new, was refused, or only asked for its other format."""

    form: _Form
    editor: Editor
    refusal: str = ""
    status: int = 200


async def carry_out(
    request: Request, form: _Form, schema: Schema, act: Callable[[Editor], Coroutine[Any, Any, _T]]
) -> _T | Draft[_Form]:
    editor = Editor(schema, form.format, form.original, typed_in(request))
    if not is_own_form(request):
        return Draft(form, editor, OUT_OF_DATE, 403)
    try:
        if form.switch:
            return Draft(form, editor.switched())
        return await once(request, lambda: act(editor))
    except (Conflict, UsageError) as error:
        return Draft(form, editor, words.plain(str(error)), status_of(error))
