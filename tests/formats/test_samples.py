"""What any released format stored still opens, whole, and its unfinished tasks finish."""

import shutil
from pathlib import Path

import pytest

from reach_core import Agent, Config, Reach
from reach_core.storage import FORMAT
from tests.formats import agents
from tests.formats.record import Model
from tests.support.redis_server import RedisServer


@pytest.fixture(params=[(version, store) for version in range(1, FORMAT + 1) for store in ("sqlite", "redis")], ids=str)
def storage(request, tmp_path):
    version, store = request.param
    samples = Path(__file__).with_name(str(version))
    if store == "sqlite":
        yield f"sqlite:///{shutil.copy(samples / 'sqlite.db', tmp_path)}"
        return
    shutil.copy(samples / "redis.snapshot", tmp_path / "dump.rdb")
    with RedisServer(tmp_path, args=["--appendonly", "no"]) as server:
        yield server.url


async def test_a_sample_opens_and_its_tasks_finish(storage):
    async with Reach(config=Config(storage=storage, **agents.SETTINGS), plugins=[Model()]) as reach:
        statuses = {status.key: status for status in await reach.tasks()}
        assert {key: status.state for key, status in statuses.items()} == {
            "finished": "completed",
            "failed": "failed",
            "in review": "manual_review",
            "asking": "manual_review",
            "routed": "dispatched",
            "waiting": "suspended",
            "queued": "dispatched",
            "abandoned": "processing",
        }
        tasks = {key: reach.task(status.task_id) for key, status in statuses.items()}
        [attempt] = (await reach.call(tasks["waiting"].id)).model_attempts
        assert (attempt.user_prompt, attempt.usage.output_tokens) == ("answer", 1)
        periods = await reach.overview.counters.read()
        assert sum(counts["tasks:completed"] for period in periods for counts in period.series.values()) == 1
        assert (await reach.submit(agents.divider, 5, key="finished")).id == tasks["finished"].id

        await reach.serve(value for value in vars(agents).values() if isinstance(value, Agent))
        parked, question = await reach.review.list()
        assert "ZeroDivisionError" in (await reach.call(parked.message_id)).tracebacks[0].text
        await reach.review.retry(parked.message_id, payload=2)
        await reach.review.complete(question.message_id, 7)
        await reach.review.retry((await tasks["failed"].trace()).calls[-1].message_id, payload=1)
        assert {key: await task.result() for key, task in tasks.items()} == {
            "finished": ["sibling", 2],
            "failed": ["sibling", 10],
            "in review": ["sibling", 5],
            "asking": 7,
            "routed": "ROUTED",
            "waiting": ["步骤", "answer", "2027", "child", "LATE"],
            "queued": "QUEUED",
            "abandoned": "before",
        }
