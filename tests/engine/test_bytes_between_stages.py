"""Each type spells bytes its own way in JSON, and a pipeline's stages need not have the same type."""

from dataclasses import dataclass

import pytest
from pydantic import BaseModel, ConfigDict

from reach_core import CallFailed, Failure, agent, pipeline
from reach_core.testing import Sandbox
from tests.support.project import until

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


KINDS = [AsText, AsBase64, AsHex, Blob, dict[str, bytes]]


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


@pytest.mark.parametrize("written", KINDS)
async def test_the_next_stage_gets_the_same_bytes(written):
    for read in KINDS:
        async with Sandbox(chain := pipeline("chain", writer_of(written), reader_of(read))) as reach:
            assert await reach.run(chain) == repr(DATA), read


@pytest.mark.parametrize("read", [dict, dict[str, str]])
async def test_a_next_stage_without_bytes_gets_the_text_of_the_schema(read):
    async with Sandbox(chain := pipeline("chain", writer_of(AsText), reader_of(read))) as reach:
        assert await reach.run(chain) == "'abcd'"


@pytest.mark.parametrize(
    ("read", "expected"), [(dict[str, bytes], "b'abcd'"), (AsHex, "b'abcd'"), (dict[str, str], "'abcd'")]
)
async def test_a_stage_on_another_worker_is_known_by_its_schema(project, read, expected):
    write = writer_of(AsText)
    async with project.open(reader_of(read)), project.open(write) as reach:
        assert await reach.run(pipeline("chain", write, "read")) == expected


async def test_a_stage_whose_first_worker_starts_later_gets_the_same_bytes(project):
    write, read = writer_of(AsText), reader_of(dict[str, bytes])
    async with project.open() as client:
        task = await client.submit(pipeline("chain", write, read))
        async with project.open(write):
            await until(lambda: task.results(write))
        async with project.open(read):
            assert await task.result() == repr(DATA)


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
