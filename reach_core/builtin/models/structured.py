"""Turning a model's reply into a value of the type that was asked for.

A repair may change punctuation and drop what surrounds the answer. It never adds, drops or alters a key or a value.
The same text always gives the same outcome, since the journal stores the text and parses it again on replay.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar, cast

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from reach_core import InvalidPayload

T = TypeVar("T")

_WRAPPER = "value"
_ANY_STRING = "any_string"  # not "string", which can be a true answer, so that a copy of it could not be refused
_MAX_REPAIRED_CHARACTERS = 100_000  # json-repair is slower than linear on some texts
_MAX_ERRORS = 8

_TAG = r"(?:think|thinking|thought|reasoning)"
_LEADING_REASONING = re.compile(rf"\s*<({_TAG})>.*?(?:</\1>|\Z)", re.DOTALL | re.IGNORECASE)
_ANY_TAG = re.compile(rf"<(/?){_TAG}>", re.IGNORECASE)
_UNOPENED_END = re.compile(r"(?<![ `'\"])</think>|</think>(?=\n)")  # and not a sentence that mentions the tag
_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
# Where JSON starts in prose. A "{name}" or a citation such as "[1]" in mid-sentence does not count.
_START = re.compile(
    r"""\{(?=\s*+(?:["'}/]|\w++\s*+:|\Z)) | \[(?=\s*+["{]) | (?:^|:)[ \t]*+\[(?=\s*+(?:[-\d'\[\]]|true|false|\Z))""",
    re.MULTILINE | re.VERBOSE,
)
_TOKEN = re.compile(
    r""" "(?:[^"\\]++|\\.)*+"? | '(?:[^'\\]++|\\.)*+'? | //[^\n]*+ | /\*.*?(?:\*/|\Z) | [][{}:]
       | [^][{}:,"\s]++ """,
    re.DOTALL | re.VERBOSE,
)
_REFERENCE = re.compile(r'"\$ref": "#/\$defs/([^"]+)"')
_COLON = re.compile(r"\s*:")
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_REQUOTED = {"\\'": "'", '"': '\\"'}
_dump = partial(json.dumps, ensure_ascii=False)


class Unusable(ValueError):
    """The reply holds no answer. The message is sent back to the model and stored, so it quotes no values."""


class Mistaken(Unusable):
    """The reply could be read, and what it says is wrong. Only then does it help the model to see it again."""


class _WithoutFieldTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False  # they repeat the keys, and every request would pay for them


class _Outline:
    """The shape of an answer, then whatever else its schema says. Shown the schema itself, a weak model repeats it."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self._definitions = schema.get("$defs", {})
        self._uses = Counter(_REFERENCE.findall(_dump(schema)))
        self._named: list[str] = []
        self._notes: list[str] = []
        shapes = [self._draw(schema, "")]
        for name in self._named:  # it grows as they are drawn
            shapes.append(f"where {name} is {self._draw(self._definitions.get(name, True), name)}")
        self.text = "\n".join(shapes + self._notes)

    def _name(self, name: str) -> str:
        if name not in self._named:
            self._named.append(name)
        return name

    def _draw(self, node: dict[str, Any] | bool, path: str) -> str:
        """Take from the node what a shape can show, and note the rest."""
        rest = {key: node[key] for key in node if key not in ("$defs", "title")} if isinstance(node, dict) else {}
        place = len(self._notes)
        if (name := rest.get("$ref", "").removeprefix("#/$defs/")) in self._definitions:
            del rest["$ref"]
            shape = self._name(name) if self._uses[name] > 1 else self._draw(self._definitions[name], path)
        elif choices := rest.pop("anyOf", None) or rest.pop("oneOf", None):
            rest.pop("discriminator", None)
            shape = " | ".join(self._draw(choice, path) for choice in choices)
        else:
            shape = self._of_type(rest.pop("type", "any"), rest, path)
        for name in _REFERENCE.findall(_dump(rest)):
            self._name(name)
        said = [rest.pop("description", ""), *(f"{key}: {_dump(value)}" for key, value in rest.items())]
        if any(said):
            self._notes.insert(place, f"- {path.lstrip('.') or 'The object'}: {'; '.join(filter(None, said))}")
        return shape

    def _of_type(self, kind: str | list[str], rest: dict[str, Any], path: str) -> str:
        if values := [rest.pop("const")] if "const" in rest else rest.pop("enum", None):
            return " | ".join(map(_dump, values))
        if kind == "array":
            parts = [self._draw(item, f"{path}[{n}]") for n, item in enumerate(rest.pop("prefixItems", ()))]
            if (item := rest.pop("items", not parts)) is not False:
                parts += [self._draw(item, f"{path}[]"), "..."]
            return f"[{', '.join(parts)}]"
        if kind == "object":
            required, parts = rest.pop("required", ()), []
            for key, field in rest.pop("properties", {}).items():
                optional = {} if key in required or "default" in field else {"optional": True}
                parts.append(f"{_dump(key)}: {self._draw(field | optional, f'{path}.{key}')}")
            if (other := rest.pop("additionalProperties", not parts)) is not False:
                parts += [f"{_ANY_STRING}: {self._draw(other, f'{path}.*')}", "..."]
            return f"{{{', '.join(parts)}}}"
        return _ANY_STRING if kind == "string" else kind if isinstance(kind, str) else " | ".join(kind)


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
            self._adapter: TypeAdapter[T] = TypeAdapter(output_type)
            schema = self._adapter.json_schema(schema_generator=_WithoutFieldTitles)
        except PydanticUserError as error:
            raise InvalidPayload(f"output={output_type!r} has no JSON form: {error.message}") from error
        definitions = schema.pop("$defs", {})
        if "$ref" in schema:  # a recursive type
            schema = definitions[schema["$ref"].rpartition("/")[2]]
        self._wrapped = schema.get("type") != "object"
        self._fields = set() if schema.get("additionalProperties") else set(schema.get("properties", ()))
        if self._wrapped:
            schema = {"type": "object", "properties": {_WRAPPER: schema}, "required": [_WRAPPER]}
        self.schema = schema | ({"$defs": definitions} if definitions else {})
        outline = _Outline(self.schema).text
        self.instruction = f"\n\nReply with one JSON object and nothing else, in this form:\n{outline}"
        keys = " and ".join(map(_dump, schema.get("properties", ())))
        self.reminders = [
            f"Give the answer as JSON{keys and ' with the keys '}{keys}. Start with ```json",
            "Answer in JSON.",
        ]

    def parse(self, text: str) -> tuple[T, bool]:
        """Return the value and whether the reply had to be repaired, or raise `Unusable`."""
        answer = _after_reasoning(text)
        if self.schema is None and (end := _UNOPENED_END.search(answer)) and "<think>" not in answer[: end.start()]:
            answer = answer[end.end() :]
        if not answer.strip():
            raise Unusable("the reply holds no answer")
        if self.schema is None:
            return cast(T, text if answer == text else answer.lstrip()), answer != text
        fenced = _FENCE.fullmatch(answer.strip())
        whole = fenced[1] if fenced else answer
        if _is_json(whole):
            return self._validate(whole), whole != text
        return self._choose(_candidates(answer)), True

    def _choose(self, candidates: list[str]) -> T:
        values: list[T] = []
        problem = Unusable("the reply holds no JSON object")
        allowance = _MAX_REPAIRED_CHARACTERS
        for candidate in sorted(dict.fromkeys(candidates), key=len):  # so that the longest one's problem is reported
            broken = not _is_json(candidate)
            if broken:
                allowance -= len(candidate)
            if allowance < 0:
                raise Unusable("the reply is not valid JSON, and is too long to repair")
            try:
                values.append(self._validate(_repair(candidate) if broken else candidate))
            except Unusable as error:
                problem = error
            if len(values) > 1 and values[0] != values.pop():
                raise Unusable("the reply holds several different answers; give exactly one")
        if not values:
            raise problem
        return values[0]

    def _validate(self, document: str) -> T:
        data = json.loads(document, object_pairs_hook=_without_conflicts)
        if _dump(_ANY_STRING) in document:
            raise Unusable("the reply repeats a placeholder; give real values")
        if isinstance(data, dict):
            # Either of these would pass for a type whose fields have defaults, or are called "title".
            like_a_schema = data.get("type") == "object" and "properties" in data
            if data == self.schema or (like_a_schema and self._fields and "type" not in self._fields):
                raise Unusable("the reply repeats the schema; give an object that follows it")
            if data and self._fields and self._fields.isdisjoint(data):
                raise Unusable(f"the object has none of the expected keys: {', '.join(sorted(self._fields))}")
            if self._wrapped and data.keys() == {_WRAPPER}:
                document = json.dumps(data[_WRAPPER])
        try:
            return self._adapter.validate_json(document)
        except ValidationError as error:
            raise Mistaken(self._describe(error)) from None

    def _describe(self, error: ValidationError) -> str:
        root = (_WRAPPER,) if self._wrapped else ()
        problems = [
            f"{'.'.join(map(str, root + detail['loc']))[:100] or 'the object'}: {detail['msg'][:300]}"
            for detail in error.errors(include_url=False, include_input=False)[:_MAX_ERRORS]
        ]
        more = error.error_count() - len(problems)
        return "the JSON does not follow the schema: " + "; ".join(problems) + (f"; and {more} more" if more else "")


def _after_reasoning(text: str) -> str:
    start = 0
    while block := _LEADING_REASONING.match(text, start):
        start = block.end()
    return text[start:]


def _candidates(text: str) -> list[str]:
    """The outermost objects and arrays that follow the last piece of reasoning."""
    spans = list(_spans(text))
    prose = zip([0, *(end for _, end in spans)], [*(start for start, _ in spans), len(text)], strict=True)
    tags = [tag for start, end in prose for tag in _ANY_TAG.finditer(text, start, end)]
    if tags and not tags[-1][1]:
        raise Unusable("the reply ends inside its reasoning")
    if spans and spans[-1][1] > len(text):  # a draft in the reasoning may be left open; the answer may not
        _, closed, rest = text[spans[-1][0] :].rpartition("</think>\n")
        if not closed:
            raise Unusable("the JSON is cut off, or a quote or bracket is not closed")
        return _candidates(rest)
    return [text[start:end] for start, end in spans if not tags or start >= tags[-1].end()]


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Where each outermost value starts and ends. One that never closes ends past the text."""
    end = 0
    while end < len(text) and (opening := _START.search(text, end)):
        start, end, depth = opening.end() - 1, len(text) + 1, 0
        for token in _TOKEN.finditer(text, start):
            depth += (token[0] in "{[") - (token[0] in "]}")
            if depth == 0:
                end = token.end()
                break
        yield start, end


def _repair(candidate: str) -> str:
    """Let json-repair see the punctuation only, and accept its work if every bracket, key and value is still there."""
    from json_repair import repair_json

    strings: list[str] = []

    def mask(match: re.Match[str]) -> str:
        token = match[0]
        if token[0] == "'":
            token = '"' + re.sub(r'\\.|"', lambda m: _REQUOTED.get(m[0], m[0]), token[1:-1]) + '"'
        if token.startswith(("//", "/*")):
            return ""
        if token[0] != '"':
            token = _PYTHON_WORDS.get(token, token)
            if token not in "{}[]:" and not _is_json(token) and not _COLON.match(candidate, match.end()):
                raise ValueError("only a key may go without quotes")  # "..." or <name> would become a value
            return token
        strings.append(json.dumps(json.loads(token, strict=False)))
        return f'"s {len(strings) - 1}"'

    def content(document: str) -> list[object]:
        return [json.loads(token) if _is_json(token) else token for token in _TOKEN.findall(document)]

    with suppress(ValueError, RecursionError):
        masked = _TOKEN.sub(mask, candidate)
        repaired = repair_json(masked, skip_json_loads=True)
        if _is_json(repaired) and content(repaired) == content(masked):
            return re.sub(r'"s (\d+)"', lambda match: strings[int(match[1])], repaired)
    raise Unusable("the reply is not valid JSON; check its quotes, commas and brackets")


def _is_json(text: str) -> bool:
    try:
        json.loads(text, parse_constant=int)  # int() refuses NaN and Infinity, which JSON does not have
    except (ValueError, RecursionError):
        return False
    return True


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data = dict(pairs)
    if len(data) < len(pairs) and any(data[key] != value for key, value in pairs):
        raise Unusable("an object gives one key twice, with different values")
    return data
