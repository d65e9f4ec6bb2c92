"""Each type spells bytes its own way in JSON, and a pipeline's stages need not have the same type."""

from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
from pydantic import Base64Bytes, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, PrivateAttr

from reach_core import CallFailed, Failure, File, agent, pipeline
from reach_core.testing import Sandbox

DATA = b"abcd"
"""As text, it is also valid base64 and valid hex, so a wrong reading raises nothing."""


class AsText(BaseModel):
    data: bytes


class AsBase64(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    data: bytes


class AsHex(BaseModel):
    model_config = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex")
    data: bytes


@dataclass
class Blob:
    data: bytes


KINDS = [AsText, AsBase64, Blob, dict[str, bytes]]


def writer_of(kind):
    @agent
    async def write() -> kind:
        return kind(data=DATA)

    return write


def reader_of(kind):
    @agent
    async def read(value: kind) -> str:
        return repr(value["data"] if isinstance(value, dict) else value.data)

    return read


@pytest.mark.parametrize("written", [*KINDS, AsHex])
async def test_the_next_stage_gets_the_same_bytes(written):
    for read in KINDS:
        async with Sandbox(chain := pipeline("chain", writer_of(written), reader_of(read))) as reach:
            assert await reach.run(chain) == repr(DATA), read


@pytest.mark.parametrize("read", [dict, dict[str, str]])
async def test_a_next_stage_without_bytes_gets_the_text_of_the_schema(read):
    async with Sandbox(chain := pipeline("chain", writer_of(AsText), reader_of(read))) as reach:
        assert await reach.run(chain) == "'abcd'"


@pytest.mark.parametrize(
    ("read", "expected"), [(dict[str, bytes], "b'abcd'"), (AsBase64, "b'abcd'"), (dict[str, str], "'abcd'")]
)
async def test_a_stage_on_another_worker_is_known_by_its_schema(project, read, expected):
    write = writer_of(AsText)
    async with project.open(reader_of(read)), project.open(write) as reach:
        assert await reach.run(pipeline("chain", write, "read")) == expected


class Mail(BaseModel):
    model_config = ConfigDict(extra="allow")
    reply_to: str | None = Field(None, alias="Reply-To")
    data: bytes


class PlainMail(AsBase64):
    reply_to: str | None = None


class Attachment(BaseModel):
    content: bytes


class Decoding(BaseModel):
    content: Base64Bytes


class TextBesideBytes(BaseModel):
    data: str
    files: list[File] = []


class OwnSpelling(BaseModel):
    data: Annotated[bytes, BeforeValidator(bytes.fromhex), PlainSerializer(bytes.hex)]


class SameSpelling(OwnSpelling):
    pass


class Tree(BaseModel):
    parts: tuple[bytes, list[AsText | None]]


class Note(BaseModel):
    content: str
    author: str


class Letter(BaseModel):
    type: Literal["letter"]
    content: str


class Stamped(AsBase64):
    _stamp: object = PrivateAttr(default_factory=object)


FILE = File(content=DATA, name="a.txt", type="text/plain")


@pytest.mark.parametrize(
    ("value", "read", "expected"),
    [
        (FILE, Attachment, Attachment(content=DATA)),
        (FILE, Attachment | Note | Letter, Attachment(content=DATA)),
        (Stamped(data=DATA), AsText, AsText(data=DATA)),
        (FILE, Decoding, Decoding(content=b"YWJjZA==")),
        (Mail(**{"Reply-To": "Ann"}, data=DATA), PlainMail, PlainMail(reply_to="Ann", data=DATA)),
        (AsText(data=DATA), TextBesideBytes, TextBesideBytes(data="abcd")),
        (OwnSpelling(data="ff00"), SameSpelling, SameSpelling(data="ff00")),
        (
            Tree(parts=(DATA, [None, AsText(data=DATA)])),
            dict[str, tuple[bytes, list[dict[str, bytes] | None]]],
            {"parts": (DATA, [None, {"data": DATA}])},
        ),
    ],
)
async def test_only_what_would_be_misread_changes(value, read, expected):
    got = []

    @agent
    async def write() -> type(value):
        return value

    @agent
    async def keep(given: read) -> None:
        got.append(given)

    async with Sandbox(chain := pipeline("chain", write, keep)) as reach:
        await reach.run(chain)
    assert got == [expected]


async def test_a_result_written_by_hand_passes_on_the_same_bytes(project):
    @agent
    async def write() -> AsText:
        raise Failure("no data")

    async with project.open(chain := pipeline("chain", write, reader_of(dict[str, bytes]))) as reach:
        task = await reach.submit(chain)
        with pytest.raises(CallFailed):
            await task.result()
        await reach.review.complete(task.id, {"data": "abcd"})
        assert await task.result() == repr(DATA)
