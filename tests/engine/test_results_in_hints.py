"""On Redis, a small result reaches a submitter in another process with the hint that it is there."""

import asyncio

import pytest

from reach_core import CallFailed, Failure, agent, pipeline
from tests.support.project import until

pytestmark = pytest.mark.parametrize("project", ["redis"], indirect=True)


@agent
async def repeat(text: str) -> str:
    if not text:
        raise Failure("nothing to repeat")
    return text * 2


twice = pipeline("twice", repeat, repeat)


@pytest.fixture
async def client(project):
    """One that already hears hints."""
    async with project.open(repeat, twice), project.open() as client:
        heard = []
        client._runtime.connection.listen(heard.append)
        await until(lambda: heard)
        yield client


async def test_a_small_result_and_a_failure_need_no_read(client, monkeypatch):
    async def nothing(origins):
        return []

    monkeypatch.setattr(client._runtime.watcher, "_look_up", nothing)
    async with asyncio.timeout(30):
        assert await client.run(twice, "é: ") == "é: " * 4
        with pytest.raises(CallFailed, match="nothing to repeat"):
            await client.run(twice, "")
    assert [task.state for task in await client.tasks()] == ["failed", "completed"]


async def test_a_large_result_is_read(client):
    heard = []
    client._runtime.connection.listen(heard.extend)
    assert await client.run(twice, "x" * 5000) == "x" * 20_000
    assert all(len(topic) < 100 for topic in heard)


async def test_a_late_hint_does_not_answer_for_a_task_that_was_rolled_back(project):
    async with project.open() as client:
        heard = []
        client._runtime.connection.listen(heard.extend)
        await until(lambda: heard)
        async with project.open(repeat):
            assert await client.run(repeat, "old") == "oldold"
            await until(lambda: any(topic.startswith("finished:") for topic in heard))
        [status] = await client.tasks()
        await client.review.rollback(status.task_id, payload="new")
        watch = client._runtime.watcher.watch(status.task_id, status.task_id)
        client._runtime.connection._hints.tell(list(heard))
        async with project.open(repeat):
            assert (await watch).result == b'"newnew"'
