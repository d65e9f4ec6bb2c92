import json
from dataclasses import dataclass
from datetime import date
from enum import Enum
from typing import Any, Literal

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from reach_core import InvalidPayload
from reach_core.builtin.models.output.structured import OutputFormat, Unusable


class Verdict(BaseModel):
    title: str
    score: int


class Optional(BaseModel):
    title: str = ""
    problems: list[str] = []


class Tree(BaseModel):
    children: list["Tree"]


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    day: date


class Line(BaseModel):
    """One product."""

    name: str = Field(description="As on the label")
    count: int = Field(1, ge=1)


class Order(BaseModel):
    """What was bought."""

    title: Literal["gift", "für mich"]
    lines: list[Line] = Field(min_length=1)
    day: date | None
    place: tuple[float, bool]
    notes: dict[str, Any] = Field(default_factory=dict)


@dataclass
class Point:
    x: float


GOOD = '{"title": "a", "score": 1}'
VERDICT = OutputFormat(Verdict)
TEXT = OutputFormat(str)
ANYTHING = OutputFormat(dict[str, Any])

seeded = settings(max_examples=80, derandomize=True, deadline=None, database=None)
awkward = st.lists(st.sampled_from([*"{}[],:\"'\\\n /a1é", "```", "</think>", "<think>", "//"]), max_size=8).map(
    "".join
)
printable = st.text(st.characters(exclude_categories=["Cc", "Cs"]), max_size=8)  # "\fx" would be taken for LaTeX
strings = printable | awkward
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | strings
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(strings, inner), max_leaves=6)
objects = st.dictionaries(strings, values, min_size=1, max_size=4)
SURROUNDINGS = [
    "```json\n%s\n```",
    "Sure, here's the {answer} [1]:\n%s\nAnything else?",
    'Here:\n```\n%s\n```\nA 5" nail.',
    '<think>Perhaps {"draft": 0}, or {"x</think>\n%s',
    'Perhaps {"draft": 0}.\n</think>\n\n%s',
]


def test_plain_json_is_clean():
    assert VERDICT.parse(f" {GOOD}\n") == (Verdict(title="a", score=1), False)


@pytest.mark.parametrize(
    "reply",
    [
        *(surrounding % GOOD for surrounding in SURROUNDINGS),
        'I could say {"title": \n</think>\n' + GOOD,
        f'Well. <thinking>{{"title": "b", "score": 2}}</thinking> {GOOD}',
        f"{GOOD}\n{GOOD}",
        f'{{"note": "first"}} {GOOD} {{"note": "last"}}',
        f"{json.dumps(Verdict.model_json_schema())}\n{GOOD}",
        '{"title": "a", "score": 1,}',
        "{'title': 'a', 'score': 1, 'sure': True}",
        '{title: "a", score: 1}',
        '{"title": "a", // it\'s short\n "score": 1}',
        '{"title": "a"\n "score": 1}',
        "\ufeff" + GOOD,
    ],
)
def test_safe_damage_is_repaired(reply):
    assert VERDICT.parse(reply) == (Verdict(title="a", score=1), True)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (" \n ", "no answer"),
        (f"<think>{GOOD}", "no answer"),
        (f"<think>{GOOD}</think>", "no answer"),
        (f"Well. <think>{GOOD}", "inside its reasoning"),
        ("I cannot help with that.", "no JSON"),
        ('{"title": "a", "score": 1', "cut off"),
        (f'{{"draft": {GOOD}, "final": ', "cut off"),
        (f"[{GOOD},", "cut off"),
        (f'{GOOD} No, rather {{"title": "b", "sc', "cut off"),
        (f'{GOOD} or {{"title": "b", "score": 1,}}', "several different"),
        ('{"title": "a", "score": 1, "score": 2}', "twice"),
        ('{"title": , "score": 1}', "not valid JSON"),
        ('{"title": <name>, "score": 1}', "not valid JSON"),
        ('{"title": undefined, "score": 1}', "not valid JSON"),
        ('{"title": "a", "score": 1,000}', "not valid JSON"),
        ('{"title": "a"}', "score: Field required"),
        (f"[{GOOD}]", "should be an object"),
    ],
)
def test_a_doubtful_reply_is_refused_with_the_reason(reply, reason):
    with pytest.raises(Unusable, match=reason):
        VERDICT.parse(reply)


@pytest.mark.parametrize("reply", [json.dumps(Optional.model_json_schema()), '{"result": {"problems": ["x"]}}'])
def test_defaults_do_not_turn_another_object_into_an_answer(reply):
    with pytest.raises(Unusable):
        OutputFormat(Optional).parse(reply)


@pytest.mark.parametrize(
    ("kind", "reply"), [(list[int], "As [1] says, none."), (list[int], "[1, 2, ...]"), (float, '{"value": NaN}')]
)
def test_no_value_is_guessed(kind, reply):
    with pytest.raises(Unusable):
        OutputFormat(kind).parse(reply)


@pytest.mark.parametrize("kind", [Any, dict[str, Any], int])
def test_the_schema_itself_is_no_answer(kind):
    output = OutputFormat(kind)
    with pytest.raises(Unusable, match="repeats the schema"):
        output.parse(json.dumps(output.schema))


def test_the_instruction_keeps_nesting_choices_descriptions_and_constraints():
    assert OutputFormat(Order).instruction.splitlines()[3:] == [
        '{"title": "gift" | "für mich", "lines": [{"name": any_string, "count": integer}, ...], '
        '"day": any_string | null, "place": [number, boolean], "notes": {any_string: any, ...}}',
        "- The object: What was bought.",
        "- lines: minItems: 1",
        "- lines[]: One product.",
        "- lines[].name: As on the label",
        "- lines[].count: default: 1; minimum: 1",
        '- day: format: "date"',
        "- place: maxItems: 2; minItems: 2",
        "- notes: optional: true",
    ]


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (Tree, '{"children": [Tree, ...]}\nwhere Tree is {"children": [Tree, ...]}'),
        (Point | list[Point], '{"value": Point | [Point, ...]}\nwhere Point is {"x": number}'),
        (dict[Enum("Size", {"S": "small", "L": "large"}), int], 'where Size is "small" | "large"'),
    ],
)
def test_a_type_that_cannot_be_drawn_in_place_is_described_once(kind, text):
    assert OutputFormat(kind).instruction.count(text) == 1


@pytest.mark.parametrize("placeholder", ["any_string", '"any_string"', "'any_string'"])
@pytest.mark.parametrize("kind", [Optional, Order, list[str], dict[str, str], Any, bool, Literal["yes", "no"]])
def test_a_copy_of_the_outline_is_no_answer(kind, placeholder):
    output = OutputFormat(kind)
    copy = output.instruction.splitlines()[3].replace("any_string", placeholder)
    for reply in copy, copy.replace(", ...", ""):
        with pytest.raises(Unusable):
            output.parse(reply)


def test_the_name_of_a_type_can_be_an_answer():
    assert OutputFormat(list[str]).parse('{"value": ["string", "integer"]}') == (["string", "integer"], False)


def test_errors_stay_short_and_quote_no_value():
    with pytest.raises(Unusable, match=r"value\.0: .*and 992 more") as caught:
        OutputFormat(list[int]).parse(json.dumps({"value": ["secret" * 100] * 1000}))
    assert "secret" not in str(caught.value)
    assert len(str(caught.value)) < 1000


@pytest.mark.parametrize(
    ("kind", "value", "wrapped"),
    [
        (int, 3, True),
        (bool, False, True),
        (Literal["yes", "no"], "no", True),
        (list[Verdict], [Verdict(title="a", score=1)], True),
        (Verdict | None, None, True),
        (tuple[date, set[int]], (date(2027, 1, 2), {1}), True),
        (dict[str, int], {"value": 1}, False),
        (Tree, Tree(children=[Tree(children=[])]), False),
        (Strict, Strict(day=date(2027, 1, 2)), False),
        (Point, Point(1.5), False),
    ],
)
def test_any_type_is_asked_for_as_an_object_and_read_back(kind, value, wrapped):
    output = OutputFormat(kind)
    bare = TypeAdapter(kind).dump_python(value, mode="json")
    reply = {"value": bare} if wrapped else bare
    assert output.schema["type"] == "object"
    assert "JSON" in output.instruction
    jsonschema.validate(reply, output.schema)
    assert output.parse(json.dumps(reply)) == (value, False)
    assert output.parse(f"```json\n{json.dumps(bare)}\n```") == (value, True)


def test_a_bare_list_is_found_in_prose():
    assert OutputFormat(list[int]).parse("As [1] says, they are: [2, 3,]") == ([2, 3], True)


def test_a_type_without_a_json_form_is_refused():
    with pytest.raises(InvalidPayload, match="no JSON form"):
        OutputFormat(OutputFormat)


@pytest.mark.parametrize("reply", ["<think>hm</think>\n\nYes.", "hm\n</think>\nYes.", "hm.</think>Yes."])
def test_text_loses_its_reasoning(reply):
    assert TEXT.parse(reply) == ("Yes.", True)


QUOTED_TAGS = [
    "Template:\n```\n{{x}}\n</think>\n```",
    "Template:\n~~~~\n~~~\n</think>\n~~~~",
    "Template:\n\n    </think>\n",
    "End with `x</think>`.",
    'Split at "\\n</think>\\n".',
    "Split at 'x</think>y'.",
    'end = """\n</think>\n"""',
]


@pytest.mark.parametrize("quoted", QUOTED_TAGS[:2] + QUOTED_TAGS[3:])
def test_a_quoted_tag_drops_no_answer(quoted):
    assert VERDICT.parse(f"{GOOD}\n{quoted}") == (Verdict(title="a", score=1), True)
    with pytest.raises(Unusable, match="several different"):
        VERDICT.parse(f'{GOOD}\n{quoted}\n{{"title": "b", "score": 2}}')


def test_a_tag_in_a_string_that_is_cut_off_does_not_end_the_reasoning():
    with pytest.raises(Unusable):
        VERDICT.parse('{"title": "as in\n</think>\n' + GOOD)


@pytest.mark.parametrize("reasoning", ["It's 5\" long, isn't it?\n", "Say `</think>`?\n", "```\ncode\n```\n"])
def test_quotes_in_the_reasoning_do_not_hide_its_end(reasoning):
    assert TEXT.parse(f'{reasoning}</think>\nIt\'s "yes".') == ('It\'s "yes".', True)


@pytest.mark.parametrize(
    "reply", ["  indented\n", "End with </think>\nand go on.", "Write <think>this</think> first.", *QUOTED_TAGS]
)
def test_other_text_is_left_alone(reply):
    assert (TEXT.schema, TEXT.instruction, TEXT.parse(reply)) == (None, "", (reply, False))


@pytest.mark.parametrize("reply", ["", "  \n", "<think>never done"])
def test_empty_text_is_refused(reply):
    with pytest.raises(Unusable):
        TEXT.parse(reply)


@seeded
@given(objects, st.sampled_from(SURROUNDINGS), st.booleans())
def test_surroundings_never_change_the_value(value, surrounding, escaped):
    assert ANYTHING.parse(surrounding % json.dumps(value, ensure_ascii=escaped)) == (value, True)


@seeded
@given(objects, st.booleans())
def test_a_trailing_comma_never_changes_the_value(value, escaped):
    assert ANYTHING.parse(json.dumps(value, ensure_ascii=escaped)[:-1] + ",}") == (value, True)


@seeded
@given(objects)
def test_no_prefix_of_an_answer_is_an_answer(value):
    document = json.dumps(value)
    for length in range(len(document)):
        with pytest.raises(Unusable):
            ANYTHING.parse("Here: " + document[:length])


@seeded
@given(st.lists(awkward | st.text()).map("".join))
def test_any_text_gives_a_value_or_unusable(reply):
    try:
        value, _ = ANYTHING.parse(reply)
    except Unusable as error:
        assert str(error)
    else:
        assert isinstance(value, dict)


@pytest.mark.parametrize(
    "piece", ["{", '{"a":', "[", '{"a" "', "<think>", "{'a',} ", "{/*", ": ", "\n", "{a", "```", ' \\"', " 'a", "[\n"]
)
def test_a_megabyte_of_one_piece_is_refused(piece):
    with pytest.raises(Unusable):  # a quadratic scan would run into the suite's timeout
        VERDICT.parse(piece * (1_000_000 // len(piece)))
