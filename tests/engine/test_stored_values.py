"""A value comes back from the store as it went in."""

import json
from collections import OrderedDict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from enum import Enum
from functools import cached_property
from typing import Annotated, Any, Literal

import pytest
from pydantic import (
    AliasChoices,
    AliasPath,
    Base64Bytes,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    RootModel,
    SecretStr,
    SerializeAsAny,
    model_serializer,
    model_validator,
)
from typing_extensions import TypedDict

from reach_core import File, InvalidPayload, agent
from reach_core.config import Limits
from reach_core.protocol.codec import ANY, UNTYPED, Codec, SchemaCheck, digest
from reach_core.testing import Sandbox

BINARY = b"%PDF-\xe2\xe3\xcf\xd3"


class Issue(BaseModel):
    id: str = Field("", alias="key")
    internal_id: str = Field("", alias="id")


class Swapped(BaseModel):
    a: int = Field(validation_alias=AliasChoices("b", "c"))
    b: int = Field(validation_alias="a", serialization_alias="z")


class Pathed(BaseModel):
    first: int = Field(validation_alias=AliasPath("rest", 0))
    rest: list[int] = Field(alias="others")


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    id: str = Field(alias="key")


class OwnInit(BaseModel):
    id: str = Field("", alias="key")

    def __init__(self, **fields):
        super().__init__(**fields)


class FillsIn(BaseModel):
    user_name: str = Field(alias="userName")

    @model_validator(mode="before")
    @classmethod
    def fill_in(cls, fields):
        return {"userName": "anonymous"} | fields


class Trims(BaseModel):
    user_name: str = Field(alias="userName")

    @model_validator(mode="before")
    @classmethod
    def trim(cls, fields):
        return {"userName": fields["userName"].strip()}


class Upload(BaseModel):
    data: bytes


class Folder(BaseModel):
    model_config = ConfigDict(strict=True)
    files: dict[str, list[Upload | None]]
    note: str | bytes = ""
    inner: "Folder | None" = None


class WritesBase64(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64")
    data: bytes


@dataclass
class Blob:
    data: bytes


class Mixed(BaseModel):
    encoded: Base64Bytes
    raw: set[bytes]


class Measured(BaseModel):
    data: bytes
    size: int = 0

    @model_validator(mode="before")
    @classmethod
    def measure(cls, fields):
        return fields | {"size": len(fields["data"])}


class MeasuredByInit(BaseModel):
    data: Annotated[bytes, BeforeValidator(lambda data: data.strip())]
    size: int = 0

    def __init__(self, **fields):
        super().__init__(**fields | {"size": len(fields["data"])})


class Terse(BaseModel):
    data: bytes
    note: str | None = None

    @model_serializer(mode="wrap")
    def without_none(self, write):
        return {name: value for name, value in write(self).items() if value is not None}


class SwappedRow(TypedDict):
    a: Annotated[int, Field(alias="b")]
    b: Annotated[int, Field(alias="a")]


class Row(TypedDict):
    data: bytes


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Issue, Issue(key="OPS-7", id="10045")),
        (list[Issue], [Issue(id="10045")]),
        (Swapped, Swapped(a=1, b=2)),
        (Pathed, Pathed(rest=[1], others=[2, 3])),
        (Open, Open(key="OPS-7", id="10045")),
        (OwnInit, OwnInit(key="OPS-7")),
        (FillsIn, FillsIn(userName="ann")),
        (list[Trims], [Trims(userName="ann")]),
        (Upload, Upload(data=BINARY)),
        (Upload | Issue, Upload(data=BINARY)),
        (tuple[bytes, Upload, Swapped], (BINARY, Upload(data=BINARY), Swapped(a=1, b=2))),
        (Folder, Folder(files={"a": [Upload(data=b"text"), None]}, note="text", inner=Folder(files={}, note=BINARY))),
        (WritesBase64, WritesBase64(data=b"text")),
        (RootModel[list[bytes]], RootModel[list[bytes]]([BINARY, b""])),
        (Blob, Blob(BINARY)),
        (list[Blob], [Blob(BINARY)]),
        (Mixed, Mixed(encoded=b"//4=", raw={BINARY})),
        (list[Mixed], [Mixed(encoded=b"aGk=", raw=set())]),
        (SwappedRow, {"a": 1, "b": 2}),
        (Row, {"data": BINARY}),
        (Terse, Terse(data=BINARY)),
        (tuple[Terse, bytes], (Terse(data=b"text"), b"a")),
        (Sequence[Upload], [Upload(data=BINARY)]),
        (Sequence[dict[str, Any]], [{"data": b"text"}]),
        (Measured, Measured(data=BINARY)),
        (tuple[bytes, Measured], (b"a", Measured(data=b"text"))),
        (MeasuredByInit | Issue, MeasuredByInit(data=BINARY)),
    ],
)
def test_aliases_and_bytes_come_back(kind, value):
    assert Codec(kind).decode(Codec(kind).encode(value, "it", Limits()), "it") == value


@pytest.mark.parametrize(
    ("kind", "value", "stored"),
    [
        (Upload, Upload(data=b"aGk="), b'{"data":"aGk="}'),
        (File, File(content=b"hi", name="a", type="b"), b'{"content":"aGk=","name":"a","type":"b"}'),
        (Issue, Issue(key="OPS-7", id="10045"), b'{"id":"OPS-7","internal_id":"10045"}'),
    ],
)
def test_the_usual_form_is_written_and_read_where_it_serves(kind, value, stored):
    assert Codec(kind).encode(value, "it", Limits()) == stored
    assert Codec(kind).decode(stored, "it") == value


def test_bytes_that_format_1_stored_as_text_are_read():
    assert Codec(list[Blob]).decode(b'[{"data":"aGk="}]', "it") == [Blob(b"hi")]
    assert Codec(bytes).decode(b'"aGk="', "it") == b"hi"


def test_a_model_that_is_built_at_its_first_use_is_looked_into():
    class Deferred(BaseModel, defer_build=True):
        data: bytes

    assert stored(Deferred, {"data": BINARY}) == Deferred(data=BINARY)


def test_a_key_given_by_alias_fills_only_that_field():
    assert Codec(Issue).decode('{"id": "10045"}', "it") == Issue(id="10045")
    assert Codec(Issue).validate({"id": "10045"}, "it") == Issue(id="10045")


def test_binary_keys_in_a_model_are_refused():
    kind = RootModel[dict[bytes, int]]
    with pytest.raises(InvalidPayload, match="cannot be stored"):
        Codec(kind).encode(kind({BINARY: 1}), "it", Limits())


async def test_an_agent_receives_and_returns_them():
    @agent
    def echo(pair: tuple[Upload, Swapped]) -> tuple[Upload, Swapped]:
        return pair

    pair = Upload(data=BINARY), Swapped(a=1, b=2)
    async with Sandbox(echo) as reach:
        assert await reach.run(echo, pair) == pair


def stored(kind, value, reader=None):
    return Codec(reader or kind).decode(Codec(kind).encode(value, "it", Limits()), "it")


class Loose(BaseModel):
    model_config = ConfigDict(extra="allow")
    anything: Any = None
    data: bytes = b""


class Counted(BaseModel):
    numbers: Iterable[int]


@dataclass(slots=True)
class Slotted:
    anything: Any


@pytest.mark.parametrize("data", [b"text", b"", BINARY])
@pytest.mark.parametrize(
    ("kind", "around"),
    [
        (Any, lambda data: data),
        (Any, lambda data: {"a": [1, "text", {"b": data}], "c": {"$base64": "AA=="}}),
        (UNTYPED, lambda data: data),
        (UNTYPED, lambda data: {"a": [1, "text", {"b": data}]}),
        (object, lambda data: [data]),
        (dict, lambda data: {"a": data}),
        (list, lambda data: [data, "text"]),
        (tuple, lambda data: (data, 1)),
        (set, lambda data: {data, "a", "b", 1}),
        (deque, lambda data: deque([data])),
        (OrderedDict, lambda data: OrderedDict(a=data)),
        (Sequence[Any], lambda data: [data]),
        (Mapping[str, Any] | None, lambda data: {"a": data}),
        (Loose, lambda data: Loose(anything={"a": data}, data=data)),
        (list[Loose], lambda data: [Loose(extra=[data])]),
        (Slotted, Slotted),
    ],
)
def test_bytes_come_back_where_the_type_is_open(kind, around, data):
    assert stored(kind, around(data)) == around(data)


@pytest.mark.parametrize(
    "value",
    [b"text", BINARY, Upload(data=b"aGk="), Upload(data=BINARY), Blob(b"text"), Mixed(encoded=b"//4=", raw={b"a"})],
)
def test_bytes_that_are_sent_by_name_reach_the_type_of_the_receiver(value):
    assert stored(Any, value, reader=type(value)) == value


@pytest.mark.parametrize(("kind", "value"), [(Upload, Upload(data=BINARY)), (dict, {"data": BINARY})])
def test_bytes_survive_an_edit_of_their_json(kind, value):
    as_edited = json.loads(Codec(kind).encode(value, "it", Limits()))
    assert stored(Any, as_edited, reader=kind) == value


@pytest.mark.parametrize(
    ("kind", "value", "reader", "expected"),
    [
        (dict[str, bytes], {"data": b"name"}, Upload, Upload(data=b"name")),
        (Upload, Upload(data=b"name"), dict[str, str], {"data": "name"}),
        (Upload, Upload(data=BINARY), Any, {"data": BINARY}),
        (list[Blob], [Blob(b"name")], list[Upload], [Upload(data=b"name")]),
        (bytes, b"name", Any, b"name"),
    ],
)
def test_bytes_reach_a_next_stage_of_another_type(kind, value, reader, expected):
    assert stored(kind, value, reader) == expected


def test_text_that_python_gives_for_bytes_is_not_read_as_base64():
    assert stored(bytes, "name") == b"name"
    assert stored(list[Blob], [{"data": "hello world"}]) == [Blob(b"hello world")]


def test_bytes_that_their_type_decodes_come_back_decoded():
    assert stored(list[Base64Bytes], [b"aGVsbG8="]) == [b"hello"]


def test_bytes_fit_a_published_schema():
    check = SchemaCheck(Codec(Upload).schema())
    check(stored(Any, Upload(data=BINARY)), "it")
    with pytest.raises(InvalidPayload, match="not of type 'object'"):
        check(stored(Any, BINARY), "it")


@pytest.mark.parametrize("data", ["text", b"text"])
def test_other_values_become_their_plain_json_where_the_type_is_open(data):
    value = {"pair": (1, 2), "day": date(2027, 1, 2), "model": Loose(anything=data, data=b"a"), "by id": {1: None}}
    model = {"anything": data, "data": b"a"}
    assert stored(dict, value) == {"pair": [1, 2], "day": "2027-01-02", "model": model, "by id": {"1": None}}


def test_text_that_was_stored_for_bytes_stays_text():
    assert ANY.decode(b'{"a":"YWJj","b":{"$base64":"AA=="}}', "it") == {"a": "YWJj", "b": {"$base64": "AA=="}}


@pytest.mark.parametrize("value", [(1, 2), [b"text", (1, 2)], date(2027, 1, 2), Upload(data=b"")])
def test_a_step_without_a_type_is_told_to_name_one(value):
    with pytest.raises(InvalidPayload, match=r"annotate it, as in .*(tuple|date|Upload)"):
        stored(UNTYPED, value)


class Signed(Upload):
    signer: str = "Ann"


class Noted(Upload):
    model_config = ConfigDict(extra="allow")


class Measured(Upload):
    @cached_property
    def size(self):
        return len(self.data)


@dataclass
class NamedBlob(Blob):
    name: str


class Parcel(BaseModel):
    content: Upload


class ById(BaseModel):
    id: int

    def __eq__(self, other):
        return self.id == other.id

    def __hash__(self):
        return self.id


class Customer(ById):
    name: str


@pytest.mark.parametrize(
    ("kind", "value", "reason"),
    [
        (Upload, Signed(data=b"a"), "Signed where its type says Upload, and would lose signer"),
        (Upload, Signed(data=BINARY), "would lose signer"),
        (dict[str, list[Upload | None]], {"a": [None, Signed(data=b"a")]}, "would lose signer"),
        (tuple[Signed, Upload], (Signed(data=b"a"), Signed(data=b"a")), "would lose signer"),
        (Parcel, {"content": Signed(data=b"a")}, "would lose signer"),
        (SerializeAsAny[Upload], Signed(data=b"a"), "would lose signer"),
        (Any, Parcel(content=Signed(data=b"a")), "would lose signer"),
        (Blob, NamedBlob(b"a", "b"), "would lose name"),
        (Iterable[Upload], {"a": Signed(data=b"a")}.values(), "would lose signer"),
        (list[Upload], map(Signed.model_validate, [{"data": b"a"}]), "would lose signer"),
        (list[BaseModel], [ById(id=1)], "would lose every field, .* annotate it as ById"),
        (ById | dict, {"id": 1, "rows": [2]}, "another member of its union"),
        (list[ById], [Customer(id=1, name="Ann")], "would lose name"),
        (dict, {b"a": 1}, "keys"),
        (Any, [{"1": "a", 1: "b"}], "keys"),
        (UNTYPED, {b"a": 1}, "keys"),
        (dict, {"password": SecretStr("a")}, "holds a secret"),
        (Any, RootModel[list[Upload]]([Signed(data=b"a")]), "would lose signer"),
        (Upload, Noted(data=b"a", note="b"), "would lose note"),
        (Any, [b"a", (n for n in range(3))], "bytes"),
        (tuple[Any, Counted], (b"a", Counted(numbers=[1, 2])), "bytes"),
        (dict, {"a": Loose(anything=float("nan"))}, "NaN"),
    ],
)
def test_what_would_be_lost_is_refused(kind, value, reason):
    with pytest.raises(InvalidPayload, match=reason):
        Codec(kind).encode(value, "it", Limits())


class Approved(BaseModel):
    reason: str


class Denied(BaseModel):
    reason: str


class Decision(BaseModel):
    outcome: Approved | Denied
    notes: dict = {}


@dataclass
class Price:
    cents: int


@dataclass
class Taxed:
    cents: int

    def __post_init__(self):
        self.cents += 20


class Stamped(BaseModel):
    stamps: list[str] = []

    def model_post_init(self, context):
        self.stamps.append("seen")


class Corner(Enum):
    TOP_LEFT = (0, 0)


@pytest.mark.parametrize(
    ("kind", "value", "reason"),
    [
        (Approved | Denied, Denied(reason="No."), "Denied, which would come back as Approved"),
        (list[Decision], [Decision(outcome=Denied(reason="No."))], "Denied, which would come back as Approved"),
        (Price, Price(None), "could not be read back"),
        (dict[str, list[Price]], {"a": [Price(1), Price(1.5)]}, "could not be read back"),
        (Approved, Approved(reason="").model_copy(update={"reason": None}), "could not be read back"),
        (Corner, Corner.TOP_LEFT, "could not be read back"),
        (dict[Literal[1, 2], int], {1: 10}, "could not be read back"),
        (Taxed, Taxed(100), "would change each time it is read"),
        (Stamped, Stamped(), "would change each time it is read"),
    ],
)
def test_what_would_come_back_as_something_else_or_not_at_all_is_refused(kind, value, reason):
    with pytest.raises(InvalidPayload, match=reason):
        Codec(kind).encode(value, "it", Limits())


def test_an_iterable_comes_back_as_a_list():
    assert stored(Iterable[int], (n for n in range(3))) == [0, 1, 2]
    assert stored(Counted, Counted(numbers=[1, 2])).numbers == [1, 2]
    assert stored(Iterable[dict], ({"data": data} for data in [b"abc"])) == [{"data": b"abc"}]
    assert stored(tuple[Any, Iterable[bytes]], (b"a", [b"\xff"])) == (b"a", [b"\xff"])


def test_the_messages_of_the_model_sdks_come_back():
    from anthropic.types import MessageParam
    from openai.types.chat import ChatCompletionMessageParam

    messages = [
        {"role": "user", "content": "Hello"},
        {"role": "assistant", "content": [{"type": "text", "text": "Hi"}]},
    ]
    assert stored(list[MessageParam], messages) == messages
    call = {"id": "1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
    messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
    assert stored(list[ChatCompletionMessageParam], messages) == messages


@pytest.mark.parametrize("role", ["step", "result"])
def test_the_replies_of_the_model_sdks_come_back(role):
    from anthropic.types import Message
    from openai.types.chat import ChatCompletion

    call = {"id": "1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
    message = {"role": "assistant", "content": None, "tool_calls": [call], "reasoning_content": "Hm."}
    choice = {"index": 0, "finish_reason": "tool_calls", "message": message}
    blocks = [{"type": "text", "text": "Hi"}, {"type": "tool_use", "id": "1", "name": "look_up", "input": {"a": 1}}]
    usage = {"input_tokens": 1, "output_tokens": 2}
    for reply in (  # as the SDKs make them, without validation
        ChatCompletion.construct(id="1", object="chat.completion", created=1, model="m", choices=[choice]),
        Message.construct(id="1", type="message", role="assistant", model="m", content=blocks, usage=usage),
    ):
        codec = Codec(type(reply), role=role)
        assert codec.decode(codec.encode(reply, "it", Limits()), "it").model_dump() == reply.model_dump()
        assert stored(Any, [reply, BINARY]) == [reply.model_dump(), BINARY]


def test_a_field_of_another_type_is_stored_if_it_can_be_read():
    assert stored(Iterable[Price], [Price("5")], reader=list[Price]) == [Price(5)]
    assert stored(Decision, Decision(outcome=Approved(reason="Yes."), notes={"at": (1, 2)})).notes == {"at": [1, 2]}
    assert stored(Any, Corner.TOP_LEFT) == [0, 0]


def test_a_subclass_that_loses_no_field_is_stored():
    measured, signed = Measured(data=b"a"), Signed(data=b"a")
    assert measured.size == 1
    assert stored(Upload, measured) == Upload(data=b"a")
    assert stored(list[Upload | Signed], [signed, Upload(data=b"a")]) == [signed, Upload(data=b"a")]
    assert stored(Any, signed, reader=Signed) == signed


async def test_an_agent_without_types_receives_and_returns_bytes():
    @agent
    def echo(payload):
        return {"got": payload}

    async with Sandbox(echo) as reach:
        assert await reach.run(echo, [BINARY, "text"]) == {"got": [BINARY, "text"]}


@pytest.mark.parametrize(
    "around",
    [lambda items: deque([items]), lambda items: {1: "a", "b": [items]}, lambda items: deque([Loose(anything=items)])],
    ids=["deque", "mixed keys", "model in a deque"],
)
def test_a_digest_uses_up_no_iterator(around):
    items = iter([1, 2])
    with pytest.raises(ValueError, match="use it up"):
        digest(around(items))
    assert list(items) == [1, 2]
