"""What any released format stored still opens, whole, and its unfinished tasks finish."""

import shutil
from pathlib import Path

import pytest
from reach_insights.counters import read_periods

from reach_core import Agent, Config, Reach
from reach_core.extend import Host
from reach_core.storage import FORMAT, Change, Enqueue
from tests.formats import agents, journals, long_work
from tests.formats.record import Model
from tests.support.project import until
from tests.support.redis_server import RedisServer


def since(first_version):
    return [(version, store) for version in range(first_version, FORMAT + 1) for store in ("sqlite", "redis")]


@pytest.fixture(params=since(1), ids=str)
def storage(request, tmp_path, prefix):
    version, store = request.param
    samples = Path(__file__).with_name(str(version))
    if store == "sqlite":
        copy = shutil.copy(samples / f"{prefix}sqlite.db", tmp_path)
        yield f"sqlite:///{copy}"
        return
    shutil.copy(samples / f"{prefix}redis.snapshot", tmp_path / "dump.rdb")
    with RedisServer(tmp_path, args=["--appendonly", "no"]) as server:
        yield server.url


@pytest.mark.parametrize("prefix", [""])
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
        for key, status in statuses.items():
            assert key in [each.key for each in await reach.tasks(state=status.state)]
        tasks = {key: reach.task(status.task_id) for key, status in statuses.items()}
        [attempt] = (await reach.call(tasks["waiting"].id)).model_attempts
        assert (attempt.user_prompt, attempt.usage.output_tokens) == ("answer", 1)
        periods = await read_periods(reach)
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
        assert [status.state for status in await reach.tasks()] == ["completed"] * len(tasks)


@pytest.mark.parametrize("prefix", ["journals."])
@pytest.mark.parametrize("replays", ["once", "again"])
async def test_waiting_tasks_finish_without_repeating_an_effect(storage, replays, request):
    config = Config(storage=storage, **agents.SETTINGS)
    async with Reach([journals.confirm, *journals.WAITING], config=config, plugins=[Model()]) as reach:
        tasks = {each.name: await reach.find(each.name, "sample") for each in journals.WAITING}
        calls = len(await reach.messages())
        if replays == "again":  # so that the last replay reads what the one before it has brought up to date
            await replay_all(reach, tasks.values())
        for question in await reach.review.list():
            await reach.review.complete(question.message_id, "yes")
        assert {name: await task.result() for name, task in tasks.items()} == {
            "with_steps": [
                *("captured", "Captured", "1 to ann", "charged ann", "charged bob", "0", "1"),
                *("a/b", "keyed", "left", "right", "yes"),
            ],
            "with_children": [
                *(f"confirmed {name}" for name in ("ann", "bob", "cy", "di")),
                *("no such customer", "4", "yes"),
            ],
            "with_answers": ["a text", "eve", "yes"],
            "with_a_late_gather": ["late", "yes"],
            "with_a_key": [request.node.callspec.params["storage"][0] == 1],
        }
        assert len(await reach.messages()) == calls


@pytest.mark.parametrize("prefix", ["long_work."])
@pytest.mark.parametrize("storage", since(2), indirect=True, ids=str)
async def test_signals_streams_sessions_and_histories_go_on(storage):
    config, model = Config(storage=storage, **agents.SETTINGS), Model("It is refunded.", "Goodbye.")
    async with Reach(long_work.AGENTS, config=config, plugins=[model]) as reach:
        order = await reach.find("order", "order")
        assert not await order.send("payment", 10, key="deposit")
        await order.send("payment", 90)
        assert await order.result() == ["acme", 10, 90, "Main Street"]
        assert [event.data async for event in order.stream() if event.kind == "emit"] == ["reserved", "paid"]
        labelled = await reach.tasks(labels={"tenant": "acme"})
        assert [(each.agent, each.state) for each in labelled] == [("survey", "created"), ("order", "completed")]

        [approval] = await reach.review.list()
        await reach.review.approve(approval.message_id)
        assert await (await reach.find("desk", "in line")).result() == "Goodbye."
        assert [message.text for message in await reach.history("ann", "desk") if message.text] == [
            *("Where is 7?", "order 7 is paid", "It is paid."),
            *("Refund it.", "order 7 is refunded", "It is refunded."),
            *("Thanks.", "Goodbye."),
        ]


async def replay_all(reach, tasks):
    for task in tasks:
        moves = len((await reach.call(task.id)).call.history)
        await Host(reach).apply(
            Change([], [Enqueue(f"{(await task.status()).agent}:normal:next", f"call:{task.id}")], [])
        )

        async def waits_again(task=task, moves=moves):
            call = (await reach.call(task.id)).call
            return len(call.history) > moves and call.history[-1].code == "person"

        await until(waits_again)
