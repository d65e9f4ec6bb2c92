"""`ctx.ask`, put to the caller as a form.

Only a call to `PERSON` is a question. An approval, like every other call in review, is a call to an agent, so nothing
here can show it to the caller or act on it.
"""

import asyncio
import json
from contextlib import suppress
from typing import Any

from mcp import types
from mcp.server import ServerRequestContext

from reach_core import PERSON, CallFailed, Conflict, InvalidPayload, NeedsReview, Reach, State, Task
from reach_mcp.server.handles import CALLER

_LOOK_EVERY = 0.25
_ANSWER = "answer"
_FIELD_TYPES = ("string", "number", "integer", "boolean")
_KEYWORDS = ("type", "title", "description", "default", "minimum", "maximum", "minLength", "maxLength")


class Question:
    """A form has only flat fields. So the answer is the form's fields, or its one field, or JSON typed into that."""

    def __init__(self, reach: Reach, id: str, text: str, schema: dict[str, Any]) -> None:
        self.id = id
        self.text = text
        self._review = reach.review
        definitions = schema.get("$defs", {})
        fields = {name: _field(each, definitions) for name, each in schema.get("properties", {}).items()}
        self._is_spread = bool(fields) and all(fields.values())
        self._is_json = not self._is_spread and not _field(schema, definitions)
        if self._is_spread:
            self.form = {"type": "object", "properties": fields, "required": schema.get("required", [])}
        else:
            as_json = {"type": "string", "description": f"JSON that fits the schema {json.dumps(schema)}"}
            field = _field(schema, definitions) or as_json
            self.form = {"type": "object", "properties": {_ANSWER: field}, "required": [_ANSWER]}

    def request(self) -> types.ElicitRequest:
        return types.ElicitRequest(params=types.ElicitRequestFormParams(message=self.text, requested_schema=self.form))

    async def settle(self, reply: types.ElicitResult) -> None:
        """Answer it, or discard it if the caller will not. Raises `InvalidPayload` if the answer does not fit."""
        with suppress(Conflict):  # an operator was first, or the agent has stopped waiting
            if reply.action == "accept":
                await self._review.complete(self.id, self._answer(reply.content or {}), by=CALLER)
            else:
                await self._review.discard(self.id, by=CALLER)

    async def try_to_settle(self, reply: types.ElicitResult) -> bool:
        """`False` if the answer does not fit. The question's text then says why, for asking again."""
        try:
            await self.settle(reply)
        except InvalidPayload as problem:
            self.text += f"\n\n({problem})"
            return False
        return True

    def _answer(self, content: dict[str, Any]) -> Any:
        if self._is_spread:
            return content
        if _ANSWER not in content:
            raise InvalidPayload(f"the field {_ANSWER!r} is missing")
        try:
            return json.loads(content[_ANSWER]) if self._is_json else content[_ANSWER]
        except (TypeError, ValueError):
            raise InvalidPayload("the answer is not JSON") from None


async def open_questions(reach: Reach, task: Task[Any]) -> list[Question]:
    questions = []
    for call in (await task.trace()).calls:
        if call.agent == PERSON and call.state is State.MANUAL_REVIEW:
            text = json.loads(bytes((await reach.call(call.message_id)).request.payload))
            questions.append(Question(reach, call.message_id, text, call.answer_schema or {}))
    return questions


async def next_questions(reach: Reach, task: Task[Any], besides: set[str]) -> list[Question]:
    """Wait until the task has open questions with other ids than these. There are none if it has ended."""
    while True:
        try:
            with suppress(CallFailed):
                await task.result()
            return []
        except NeedsReview:
            if questions := [each for each in await open_questions(reach, task) if each.id not in besides]:
                return questions
        await asyncio.sleep(_LOOK_EVERY)


def can_fill_forms(ctx: ServerRequestContext[Any]) -> bool:
    """A client that names neither forms nor URLs means forms."""
    capabilities = ctx.session.client_capabilities
    modes = capabilities.elicitation if capabilities else None
    return modes is not None and (modes.form is not None or modes.url is None)


def _field(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any] | None:
    """The form field for a value, if there is one. It may allow more than the schema, which is checked afterwards."""
    match schema:
        case {"anyOf": [optional, {"type": "null"}]}:
            schema = optional | schema
    schema = definitions.get(schema.get("$ref", "").removeprefix("#/$defs/"), {}) | schema
    if schema.get("type") not in _FIELD_TYPES:
        return None
    keywords = (*_KEYWORDS, "enum") if schema["type"] == "string" else _KEYWORDS
    return {keyword: schema[keyword] for keyword in keywords if schema.get(keyword) is not None}
