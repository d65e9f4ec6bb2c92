"""A value comes back from the store as it went in."""

from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import AliasChoices, AliasPath, Base64Bytes, BaseModel, ConfigDict, Field, RootModel, model_validator
from typing_extensions import TypedDict

from reach_core import InvalidPayload, agent
from reach_core.config import Limits
from reach_core.protocol.codec import Codec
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
    ],
)
def test_aliases_and_bytes_come_back(kind, value):
    assert Codec(kind).decode(Codec(kind).encode(value, "it", Limits()), "it") == value


@pytest.mark.parametrize(
    ("kind", "value", "stored"),
    [
        (Upload, Upload(data=b"aGk="), b'{"data":"aGk="}'),
        (bytes, b"hi", b'"aGk="'),
        (Issue, Issue(key="OPS-7", id="10045"), b'{"id":"OPS-7","internal_id":"10045"}'),
    ],
)
def test_the_usual_form_is_written_and_read_where_it_serves(kind, value, stored):
    assert Codec(kind).encode(value, "it", Limits()) == stored
    assert Codec(kind).decode(stored, "it") == value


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
