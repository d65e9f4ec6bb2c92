"""The answer is what the model wrote, or the model is asked again."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    TypeAdapter,
    WrapValidator,
    create_model,
    model_validator,
)
from reach_openai.strict import make_strict
from typing_extensions import TypedDict

from reach_core.builtin.models.output.structured import OutputFormat, Unusable


class Contact(BaseModel):
    email: str | None = None


class Person(BaseModel):
    email: str | None = None
    name: str = ""


@dataclass
class Card:
    email: str | None = None


class Entry(TypedDict, total=False):
    email: str


class Bill(BaseModel):
    model_config = ConfigDict(strict=True)
    total: Annotated[Decimal, Field(gt=0)]
    rate: float
    day: date


class Aliased(BaseModel):
    model_config = ConfigDict(populate_by_name=True)
    name: str = Field("", validation_alias=AliasChoices("fullName", "title"))


class Nested(BaseModel):
    city: str = Field(validation_alias=AliasPath("address", "city"))


class ByNameOnly(BaseModel):
    model_config = ConfigDict(validate_by_alias=False, validate_by_name=True)
    city: str = Field(alias="town")


class Unwrapping(BaseModel):
    city: str = ""

    @model_validator(mode="before")
    @classmethod
    def _unwrap(cls, data):
        return data.get("result", data)


class Measure(BaseModel):
    value: int
    unit: str


def read(kind, reply):
    return OutputFormat(kind).parse(reply)[0]


@pytest.mark.parametrize("kind", [Contact, Card, Entry])
@pytest.mark.parametrize(
    ("around", "reply"),
    [
        (lambda kind: kind | None, '{"value": {"email": "a"}, "note": "found"}'),
        (lambda kind: kind | None, '{"contact": {"email": "a"}}'),
        (lambda kind: list[kind], '{"value": [{"contact": {"email": "a"}}]}'),
        (lambda kind: dict[str, tuple[kind, int]], '{"x": [{"e-mail": "a"}, 1]}'),
    ],
)
def test_a_default_never_takes_the_place_of_a_value(kind, around, reply):
    with pytest.raises(Unusable):
        read(around(kind), reply)


class Renamed(BaseModel):
    email: str = Field("", alias="mail")


class RenamedEntry(TypedDict, total=False):
    email: Annotated[str, Field(alias="mail")]


@pytest.mark.parametrize("kind", [Renamed, RenamedEntry])
def test_a_value_under_the_name_of_an_aliased_field_is_not_lost(kind):
    with pytest.raises(Unusable):
        read(list[kind], '[{"email": "a"}]')


def test_one_misnamed_key_among_right_ones_is_noticed():
    with pytest.raises(Unusable, match="leaves out email"):
        read(Person, '{"name": "Ann", "mail": "a"}')


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        (Contact, '{"email": "a", "note": "found"}'),
        (list[Decimal | str], '["1.10", "none"]'),
        (Contact | Person, '{"email": "a", "name": "Ann"}'),
        (Person | Contact, '{"email": "a"}'),
        (Aliased, '{"title": "Ann"}'),
        (Aliased, '{"name": "Ann"}'),
        (Nested, '{"address": {"city": "Oslo"}}'),
        (Unwrapping, '{"result": {"city": "Oslo"}}'),
        (Measure | None, '{"value": 5, "unit": "kg"}'),
        (list[float | Decimal], "[1.5]"),
        (list[int | Decimal], "[1]"),
    ],
)
def test_what_pydantic_accepts_is_accepted(kind, reply):
    value, expected = read(kind, reply), TypeAdapter(kind).validate_json(reply)
    assert (value, repr(value)) == (expected, repr(expected))


@pytest.mark.parametrize("kind", [Nested, ByNameOnly])
def test_the_key_that_the_schema_asks_for_is_accepted(kind):
    (key,) = OutputFormat(kind).schema["required"]
    assert read(kind, json.dumps({key: "Oslo"})).city == "Oslo"


@pytest.mark.parametrize("number", ["19.90", "0.123456789012345678", "1E+2", "1" + "0" * 30, '"19.90"'])
def test_a_decimal_keeps_its_digits(number):
    bill = read(Bill, f'{{"total": {number}, "rate": 0.5, "day": "2027-01-02"}}')
    assert (str(bill.total), bill.rate) == (number.strip('"'), 0.5)


@pytest.mark.parametrize("kind", [date, datetime])
@pytest.mark.parametrize("number", ['"20240115"', "20240115", "2024", '"2024.01"', "0"])
def test_a_number_is_not_read_as_a_date_in_1970(kind, number):
    with pytest.raises(Unusable, match="YYYY-MM-DD"):
        read(list[kind], f"[{number}]")


@pytest.mark.parametrize("number", ["1430", "14.30", '"1430"'])
def test_a_number_is_not_read_as_seconds_after_midnight(number):
    with pytest.raises(Unusable, match="HH:MM"):
        read(list[time], f"[{number}]")
    assert read(list[time | int], '["14:30", 1430]') == [time(14, 30), 1430]


def test_the_items_of_an_iterable_are_checked_before_it_is_an_answer():
    assert read(Iterable[int], "[1, 2]") == [1, 2]
    with pytest.raises(Unusable, match="valid integer"):
        read(Iterable[int], '[1, "two"]')


def test_a_date_keeps_its_type_in_a_union():
    values = read(list[datetime | date | int], '["2024-01-15", "2024-01-15T00:00:00", 2024]')
    assert values == [date(2024, 1, 15), datetime(2024, 1, 15), 2024]


def test_decimals_that_one_float_stands_for_are_asked_for_as_strings():
    with pytest.raises(Unusable, match="as a string"):
        read(list[Decimal], "[0.10000000000000000001, 0.10000000000000000002]")


class OwnInit(BaseModel):
    total: Decimal
    note: str = ""
    day: date | None = None
    parts: list["OwnInit"] = []

    def __init__(self, **fields):
        super().__init__(**{key.lower(): value for key, value in fields.items()})

    @model_validator(mode="after")
    def _check(self):
        assert self.total >= 0
        return self


class Cleaned(BaseModel):
    total: Annotated[Decimal, BeforeValidator(lambda total: str(total).removeprefix("$"))]


class Wrapped(BaseModel):
    total: Annotated[Decimal, WrapValidator(lambda total, handler, info: handler(f"{total}"))]


class Plain(BaseModel):
    total: Annotated[Decimal, PlainValidator(lambda total: Decimal(str(total)), json_schema_input_type=float)]


class ConvertedInInit(BaseModel):
    total: Decimal

    def __init__(self, total):
        super().__init__(total=str(total))


@pytest.mark.parametrize("number", ["12345678901234567.89", "19.90", "0.5"])
@pytest.mark.parametrize("kind", [OwnInit, Cleaned, Wrapped, Plain, ConvertedInInit])
def test_a_decimal_keeps_its_digits_through_the_code_of_its_type(kind, number):
    assert str(read(list[kind], f'[{{"total": {number}}}]')[0].total) == number


def test_a_model_is_made_by_its_own_init():
    bill = read(OwnInit, '{"TOTAL": 2, "Parts": [{"Total": 1.10}]}')
    assert bill == OwnInit(total=2, parts=[{"total": "1.10"}])
    assert vars(bill).keys() == OwnInit.model_fields.keys()


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ('{"total": 1, "notes": "keep"}', "unknown key"),
        ('{"total": 1, "parts": [{"total": 1, "notes": "keep"}]}', "parts.0: Has an unknown key"),
        ('{"total": 1, "day": 20240115}', "YYYY-MM-DD"),
        ('{"total": -1}', "Assertion failed"),
    ],
)
def test_an_own_init_is_held_to_the_same_rules(reply, reason):
    with pytest.raises(Unusable, match=reason):
        read(OwnInit, reply)


def test_a_key_that_an_own_init_does_not_take_is_asked_again():
    with pytest.raises(Unusable, match="total"):
        read(ConvertedInInit, '{"totl": 1}')


def test_a_float_that_has_passed_a_validator_is_a_plain_one():
    kind = Annotated[tuple[float, float, Any], BeforeValidator(lambda numbers: numbers)]
    first, second, [third] = read(kind, "[1.50, 1.5, [2.50]]")
    assert [(type(n), n) for n in (first, second, third)] == [(float, 1.5), (float, 1.5), (float, 2.5)]


@pytest.mark.parametrize(
    ("number", "whole"),
    [("12345678901234567.0", 12345678901234567), ("1.2345678901234567e17", 123456789012345670), ("3.0", 3)],
)
def test_an_integer_does_not_pass_through_a_float(number, whole):
    assert repr(read(list[int], f"[{number}]")) == repr([whole])


@pytest.mark.parametrize(
    "numbers", ["12345678901234567.5", "3.00000000000000000001", "1e-400", "9007199254740993.0, 9007199254740992.0"]
)
def test_no_number_is_rounded_to_an_integer(numbers):
    with pytest.raises(Unusable):
        read(list[int], f"[{numbers}]")


FORMULAS = [r"\frac{1}{2}", r"\beta", r"2 \times 3", r"a\neq b", r"$x\to y$", r"\rho", r"\text{kg}", r"\nu"]
FORMULAS += [
    r"a\to b",
    r"x\ne y",
    r"so n \to 0",
    r"f(x)\ne 1",
    r"\tan x",
    r"in \to out",
    r"rate \tau_1",
    r"$a + \nu = 3$",
]
PATHS = [r"C:\temp\new", r"c:\temp\new", r"Z:\tmp", r"see d:\notes.txt", r"E:\tables\north.csv"]


@pytest.mark.parametrize("text", FORMULAS + PATHS)
def test_a_single_backslash_is_asked_again_and_a_doubled_one_is_read(text):
    with pytest.raises(Unusable, match="backslash"):
        read(Contact, f'{{"email": "{text}"}}')
    assert read(Contact, json.dumps({"email": text})).email == text


def test_a_path_whose_last_backslash_is_single_is_asked_again():
    with pytest.raises(Unusable, match="backslash"):
        read(Contact, r'{"email": "C:\\Users\\me\temp"}')


LINES = ["a\nb", "a\r\nb", "See:\ne.g. this", "$5\nuntil $6", "D:\nthe", "Plan C:\nnext", "sizes:\nmid-size"]
LINES += ["Contact: \ne-mail", "c\nd\ne\nf", "d) no \ne) yes", "il sole\ne o mar", "C:\\logs\nthen", "A:\nno\nB:\nyes"]
TABS_AND_CODE = ["name\ttimes", "c:\tthree", "if x:\n\treturn", "import x\ne_mail = 1", "d = 1\ne = 2", "id\temp"]


@pytest.mark.parametrize("text", LINES + TABS_AND_CODE)
def test_real_line_breaks_and_tabs_are_read(text):
    assert read(Contact, json.dumps({"email": text})).email == text
    unescaped = text.replace("\\", "\\\\")
    assert read(Contact, f'{{"email": "{unescaped}"}}').email == text


@pytest.mark.parametrize(
    "reply",
    [
        '{"a": ["set name to "" and save"]}',
        '{"a": ["one"\n"two"]}',
        '{"a": [12 500]}',
        '{"a": [1,, 2]}',
        '{"a": "<a href="//example.org">"\n}',
        '{"a": "end with "} and go on"}',
        '{"a": {"b": 1}}, "c": 2}',
        '{"a": 1} No, rather {"a": two}',
        '{"a": 1e999}',
    ],
)
def test_a_repair_that_could_change_a_value_is_not_made(reply):
    with pytest.raises(Unusable):
        read(dict[str, Any], reply)


# Each example is a type, a value of it, and that value as the model means to write it.
PIECES = ["a", "é", " ", '"', '""', "'", "}", "]", "{", "[", "//", ":", "\n", r"\frac", r"\times", r"\alpha", "```"]
leaves = st.sampled_from(
    [
        (str, st.lists(st.sampled_from(PIECES), max_size=5).map("".join)),
        (int, st.integers()),
        (bool, st.booleans()),
        (Decimal, st.decimals(-(10**20), 10**20, places=3)),
        (date, st.dates()),
        (Literal["yes", "no"], st.sampled_from(["yes", "no"])),
    ]
)


def as_model(fields, has_defaults):
    kinds = {f"f{n}": (kind | None, None) if has_defaults else (kind, ...) for n, (kind, _) in enumerate(fields)}
    model = create_model("Model", **kinds)
    return model, st.builds(model, **{f"f{n}": values for n, (_, values) in enumerate(fields)})


def containers(inner):
    return st.one_of(
        inner.map(lambda typed: (list[typed[0]], st.lists(typed[1], max_size=3))),
        inner.map(lambda typed: (typed[0] | None, typed[1] | st.none())),
        inner.map(lambda typed: (dict[str, typed[0]], st.dictionaries(st.sampled_from("xy"), typed[1]))),
        st.builds(as_model, st.lists(inner, min_size=1, max_size=3), st.booleans()),
    )


def write(value, damage):
    """JSON as a model writes it, with one kind of damage wherever it can occur."""
    if isinstance(value, BaseModel):
        fields = dict(value)
        if damage == "misnamed key":
            fields["other"] = fields.pop("f0")
        return write({"result": fields} if damage == "extra level" else fields, damage)
    comma = {"no commas": " ", "no commas, many lines": "\n", "comments": ", // next\n"}.get(damage, ", ")
    end = "," if damage == "trailing commas" and value else ""
    if isinstance(value, dict):
        return "{" + comma.join(f'"{key}": {write(item, damage)}' for key, item in value.items()) + end + "}"
    if isinstance(value, list):
        return "[" + comma.join(write(item, damage) for item in value) + end + "]"
    if isinstance(value, Decimal):
        return str(value)
    if isinstance(value, str) and damage == "single quotes":
        return repr(value)
    text = json.dumps(value, default=str, ensure_ascii=False)
    if isinstance(value, str) and damage == "bare quotes":
        return '"' + text[1:-1].replace('\\"', '"') + '"'
    return text.replace("\\\\", "\\") if damage == "single backslashes" else text


MENDED = [None, "trailing commas", "comments", "single quotes"]
DOUBTFUL = ["misnamed key", "extra level", "no commas", "no commas, many lines", "bare quotes", "single backslashes"]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(containers(st.recursive(leaves, containers, max_leaves=4)), st.data())
def test_a_damaged_reply_gives_the_written_value_or_none(typed, data):
    kind, values = typed
    output, value = OutputFormat(kind), data.draw(values)
    is_wrapped = "value" in output.schema.get("properties", ())
    whole = {"value": value} if is_wrapped else value
    jsonschema.validate(json.loads(write(whole, None)), output.schema)
    for damage in MENDED + DOUBTFUL:
        for surrounding in "%s", "Here it is:\n```json\n%s\n```":
            try:
                answer, _ = output.parse(surrounding % write(whole, damage))
            except Unusable as problem:
                assert damage in DOUBTFUL or "as a string" in str(problem)
            else:
                assert repr(answer) == repr(value)


def test_strict_is_not_used_where_no_reply_could_meet_it():
    class Endless(TypedDict, total=False):
        next: "Endless"

    class Chain(BaseModel):
        next: "Chain | None" = None

    with pytest.raises(ValueError, match="without end"):
        make_strict(OutputFormat(Endless).schema)
    jsonschema.validate({"next": {"next": None}}, make_strict(OutputFormat(Chain).schema))


@pytest.mark.parametrize(
    "reply",
    [
        "To do:\n[ ] buy milk\n[ ] call home",
        "I cannot tell.\n[1] Smith, 2020",
        "See below.\n\n[1]: https://example.org",
    ],
)
def test_a_checkbox_or_a_footnote_is_no_answer(reply):
    with pytest.raises(Unusable, match="no JSON"):
        OutputFormat(list[int]).parse(reply)


@pytest.mark.parametrize(
    ("reply", "answer"),
    [("Found:\n[3, 4]\n\n[1] Smith, 2020", [3, 4]), ("Found:\n[1]\nThat is all.", [1]), ("Found: []", [])],
)
def test_a_short_list_beside_prose_is_an_answer(reply, answer):
    assert OutputFormat(list[int]).parse(reply) == (answer, True)


@pytest.mark.parametrize(
    ("output", "reply"), [(Person, '{"name": "Ann"}, "email": "ann@example.org"'), (list[str], '["a", "b"],\n"c"')]
)
def test_what_follows_a_bracket_that_closed_too_early_is_not_dropped(output, reply):
    with pytest.raises(Unusable, match="not valid JSON"):
        OutputFormat(output).parse(reply)


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        (Person, "No one found {} sorry"),
        (Person, "Use {} for none. The name is Ann."),
        (Person, "Note: {} means nobody. It is Ann."),
        (Person, "{} would be wrong: it is Ann."),
        (Person, "```python\nfound = {}\n```"),
        (dict[str, int], "I began with {}"),
        (list[str], "Note: [] means nobody. It is Ann."),
        (list[int], "Source: [1] has the figures."),
    ],
)
def test_empty_brackets_in_a_sentence_are_no_answer(kind, reply):
    with pytest.raises(Unusable, match="no JSON"):
        read(kind, reply)


@pytest.mark.parametrize(
    "reply", ["{}", "Nobody:\r\n{ }\r\nSorry.", "Found: {}.", "Here:\n```json\n{\n}\n```", "Here ```json {}```"]
)
def test_empty_brackets_that_stand_alone_are_an_answer(reply):
    assert read(Person, reply) == Person()


def test_empty_brackets_in_a_sentence_cast_no_doubt_on_the_answer():
    assert read(Person, 'Not {} but {"name": "Ann"}') == Person(name="Ann")
