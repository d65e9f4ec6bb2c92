"""Turning a model's reply into a value of the type that was asked for.

The answer is what the model wrote, or the reply is `Unusable` and the model is asked again. The same text always gives
the same outcome, since the journal stores the text and parses it again on replay.
"""

import re
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, Generic, TypeVar, cast

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from reach_core import InvalidPayload, UsageError
from reach_core.builtin.models.output import reply_text
from reach_core.builtin.models.output.backslashes import check_backslashes
from reach_core.builtin.models.output.faithful import Document, FaithfulValidator
from reach_core.builtin.models.output.outline import ANY_STRING, as_json, outline
from reach_core.builtin.models.output.reply_text import Unusable

__all__ = ["Mistaken", "OutputFormat", "Unusable", "WithoutFieldTitles", "describe_errors", "format_for"]

T = TypeVar("T")

_WRAPPER = "value"
_MAX_ERRORS = 8
_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


class Mistaken(Unusable):
    """The reply could be read, and what it says is wrong. Only then does it help the model to see it again."""


class _Unrelated(Unusable):
    """JSON that is no attempt at an answer, and so casts no doubt on an answer beside it."""


class WithoutFieldTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False  # they repeat the keys, and every request would pay for them


class OutputFormat(Generic[T]):
    """How to ask for one type, and how to read it from a reply."""

    def __init__(self, output_type: Any) -> None:
        self.schema: dict[str, Any] | None = None
        """A JSON Schema with an object at its root, or `None` for plain text."""
        self.instruction = ""
        """What to append to the system prompt."""
        self.reminders = ["Reply again."]
        """Ways to end the feedback on a reply, to use in turn: the same words tend to get the same reply."""
        if output_type is str:
            return
        try:
            adapter = TypeAdapter(output_type)
            root = adapter.json_schema(schema_generator=WithoutFieldTitles)
        except PydanticUserError as error:
            raise InvalidPayload(f"output={output_type!r} has no JSON form: {error.message}") from error
        self._validator = FaithfulValidator(adapter)
        self._has_field_like_wrapper = f'"{_WRAPPER}": {{' in as_json(root)

        definitions = root.pop("$defs", {})
        if "$ref" in root:  # a recursive type
            root = definitions[root["$ref"].rpartition("/")[2]]
        self._is_wrapped = root.get("type") != "object"
        self._fields = set() if root.get("additionalProperties") else set(root.get("properties", ()))
        if self._is_wrapped:
            root = {"type": "object", "properties": {_WRAPPER: root}, "required": [_WRAPPER]}
        self.schema = root | {"$defs": definitions} if definitions else root

        self.instruction = f"\n\nReply with one JSON object and nothing else, in this form:\n{outline(self.schema)}"
        keys = " and ".join(map(as_json, root.get("properties", ())))
        with_keys = f" with the keys {keys}" if keys else ""
        self.reminders = [f"Give the answer as JSON{with_keys}. Start with ```json", "Answer in JSON."]

    def parse(self, text: str) -> tuple[T, bool]:
        """Return the value and whether the reply had to be repaired, or raise `Unusable`."""
        answer = reply_text.after_reasoning(text)
        if self.schema is None:
            answer = reply_text.after_unopened_reasoning(answer)
        if not answer.strip():
            raise Unusable("the reply holds no answer")
        if self.schema is None:
            return cast(T, text if answer == text else answer.lstrip()), answer != text
        fenced = _FENCE.fullmatch(answer.strip())
        whole = fenced[1] if fenced else answer
        if reply_text.is_json(whole):
            return self._read(whole), whole != text
        return self._only_answer(reply_text.candidates(answer)), True

    def _only_answer(self, candidates: list[str]) -> T:
        answers: list[T] = []
        problems: dict[str, Unusable] = {}
        for candidate in dict.fromkeys(candidates):
            try:
                answers.append(self._read(reply_text.repair(candidate)))
            except Unusable as problem:
                if answers and not isinstance(problem, _Unrelated):
                    raise  # it may be a correction of the answer, or the rest of it
                problems[candidate] = problem
            if len(answers) > 1 and answers.pop() != answers[0]:
                raise Unusable("the reply holds several different answers; give exactly one")
        if answers:
            return answers[0]
        raise problems[max(problems, key=len)] if problems else Unusable("the reply holds no JSON object")

    def _read(self, text: str) -> T:
        document = Document(text)
        data = document.data
        if as_json(ANY_STRING) in text:
            raise _Unrelated("the reply repeats a placeholder; give real values")
        if self._is_the_schema(data):
            raise _Unrelated("the reply repeats the schema; give an object that follows it")
        check_backslashes(text)
        try:
            return cast(T, self._validator.validate(self._unwrapped(data), document))
        except ValidationError as error:
            if isinstance(data, dict) and data and self._fields and self._fields.isdisjoint(data):
                expected = ", ".join(sorted(self._fields))
                raise _Unrelated(f"the object has none of the expected keys: {expected}") from None
            problems = describe_errors(error, whole="the object", under=(_WRAPPER,) if self._is_wrapped else ())
            raise Mistaken(f"the JSON does not follow the schema: {problems}") from None

    def _is_the_schema(self, data: object) -> bool:
        """A schema would pass for an answer to a type that takes any keys, or whose only field is "title"."""
        if data == self.schema:
            return True
        like_a_schema = isinstance(data, dict) and data.get("type") == "object" and "properties" in data
        return like_a_schema and bool(self._fields) and self._fields.isdisjoint({"type", "properties"})

    def _unwrapped(self, data: object) -> object:
        """The value inside the wrapper. A model may also leave the wrapper out."""
        if not (self._is_wrapped and isinstance(data, dict) and _WRAPPER in data):
            return data
        if len(data) == 1:
            return data[_WRAPPER]
        if self._has_field_like_wrapper and not isinstance(data[_WRAPPER], dict):
            return data
        raise Mistaken(f'the object must have "{_WRAPPER}" as its only key, with the whole answer inside')


_remembered_format: Callable[[Any], OutputFormat[Any]] = lru_cache(maxsize=256)(OutputFormat)


def format_for(output_type: Any) -> OutputFormat[Any]:
    if not isinstance(output_type, Hashable):  # such as a JSON Schema, `[Verdict]`, or an instance
        raise UsageError(
            f"output= takes a type, such as a model class or list[str], not a {type(output_type).__name__}"
        )
    return _remembered_format(output_type)


def describe_errors(error: ValidationError, *, whole: str, under: tuple[str, ...] = ()) -> str:
    """For the model, and without the values. `whole` names the place of an error that is in no one field."""
    problems = []
    for detail in error.errors(include_url=False, include_input=False)[:_MAX_ERRORS]:
        place = ".".join(map(str, under + detail["loc"]))[:100] or whole
        problems.append(f"{place}: {detail['msg'][:300]}")
    if more := error.error_count() - len(problems):
        problems.append(f"and {more} more")
    return "; ".join(problems)
