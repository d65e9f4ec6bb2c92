import asyncio
import re

import pytest
from reach_insights.doctor import examine
from reach_insights.doctor.queues import check_trend, keeps_rising

from reach_core import Config, Overview, agent
from tests.support.counters import count
from tests.support.model_server import ModelServer, Reply
from tests.support.project import until, until_state
from tests.support.redis_server import RedisServer, free_port


@agent
async def echo(text: str) -> str:
    return text


async def found(level, *, ask_models=True):
    """The messages and remedies of one level, by check."""
    findings = [finding async for finding in examine(Config.load, ask_models=ask_models, watch=0)]
    assert all(finding.remedy for finding in findings if finding.level in ("warning", "problem"))
    texts = {}
    for finding in findings:
        if finding.level == level:
            texts[finding.check] = f"{texts.get(finding.check, '')} {finding.message} {finding.remedy}"
    return texts


def test_a_healthy_project_passes_every_check_with_one_tiny_request(project):
    with ModelServer() as server:
        project.configure(models={"default": server.settings()})
        findings = project.json("doctor")
    checks = ["configuration", "plugins", "models", "storage", "room", "workers", "queues"]
    assert [(finding["check"], finding["level"]) for finding in findings] == [(check, "ok") for check in checks]
    [request] = server.requests
    assert request.body.get("max_tokens", request.body.get("max_completion_tokens")) == 16


@pytest.mark.parametrize(
    ("adapter", "refusal", "advice"),
    [
        ("openai", "Could not finish the message because max_tokens was reached.", "used up max_output_tokens = 20"),
        ("anthropic", "`max_tokens` must be greater than `thinking.budget_tokens`.", "must be greater than"),
    ],
)
async def test_a_reasoning_model_that_refuses_a_tiny_cap_passes(sqlite_project, adapter, refusal, advice):
    def respond(request):
        cap = request.body.get("max_tokens", request.body.get("max_completion_tokens"))
        return "OK" if cap == 4000 else Reply(refusal, status=400)

    with ModelServer(respond) as server:
        sqlite_project.configure(models={"default": server.settings(adapter, max_output_tokens=4000)})
        assert "models" in await found("ok")
        sqlite_project.configure(models={"default": server.settings(adapter, max_output_tokens=20)})
        assert advice in (await found("problem"))["models"]


def test_a_configuration_that_cannot_be_read_is_reported(sqlite_project):
    sqlite_project.configure(defaults={"retrys": 1})
    assert "did you mean 'retries'" in " ".join(sqlite_project.run("doctor", check=2).stdout.split())


async def test_every_broken_part_of_the_configuration_is_named_and_the_store_still_checked(sqlite_project):
    sqlite_project.app("1 / 0")
    sqlite_project.configure(models={"default": {"adapter": "opnai", "model": "m"}}, prometheus={"prot": 1})
    problems = await found("problem")
    for part in ("ZeroDivisionError at app.py:1", "did you mean 'openai'", "prometheus.prot"):
        assert part in problems["configuration"]
    assert "storage" in await found("ok")


async def test_an_agent_whose_model_is_missing_is_named(sqlite_project):
    sqlite_project.app("from reach_core import agent\n@agent(model='fast')\ndef quick() -> None: ...", "quick.py")
    assert "Add [models.fast]" in (await found("problem"))["configuration"]


async def test_a_plugin_that_cannot_load_is_named(sqlite_project, monkeypatch):
    sqlite_project.write("site/bad-1.dist-info/METADATA", "Name: bad\nVersion: 1")
    sqlite_project.write("site/bad-1.dist-info/entry_points.txt", "[reach]\nbad = no_such_module")
    monkeypatch.syspath_prepend(sqlite_project.folder / "site")
    assert "bad: failed to load" in (await found("problem"))["plugins"]


async def test_each_key_is_checked_even_while_the_store_is_down(sqlite_project, monkeypatch):
    monkeypatch.setenv("BAD_KEY", "sk-a-secret-that-is-refused")
    monkeypatch.delenv("UNSET_KEY", raising=False)
    with ModelServer(lambda request: Reply(f"wrong key {request.headers['authorization']}", status=401)) as server:
        models = {"bad": server.settings(api_key_env="BAD_KEY"), "unset": server.settings(api_key_env="UNSET_KEY")}
        sqlite_project.configure(models=models, storage=f"redis://:hunter2@127.0.0.1:{free_port()}")
        assert "models" in await found("skipped", ask_models=False)
        assert not server.requests
        problems = await found("problem")
    assert problems.keys() == {"models", "storage"}
    assert "the key in BAD_KEY" in problems["models"] and "UNSET_KEY" in problems["models"]
    assert "sk-a-secret" not in str(problems) and "hunter2" not in str(problems)


async def test_work_without_a_worker_is_a_problem_and_a_review_only_a_warning(project):
    @agent(retries=0)
    async def stuck() -> None:
        raise RuntimeError

    async with project.open() as reach:
        await reach.serve([echo, stuck], lanes=["normal"])
        await until_state(await reach.submit(stuck), "manual_review")
        assert (await found("problem"), "review" in await found("warning")) == ({}, True)
        await reach.submit(echo, "a", priority="low")
        done = await asyncio.to_thread(project.run, "doctor", "--watch", "0", check=1)
    assert "reach worker --agent echo --lane low" in " ".join(done.stdout.split())


async def test_a_worker_for_its_own_tasks_counts_for_those_and_no_others(project):
    @agent(concurrency=1)
    async def hold() -> None:
        await asyncio.Event().wait()

    async with project.open(worker={"drain": 0}) as own, project.open() as other:
        await own.serve([hold], tasks=[])
        await until_state(await own.submit(hold), "processing")
        assert "1 live" in (await found("ok"))["workers"]
        await own.submit(hold)
        assert "1 live" in (await found("ok"))["workers"]
        left_out = await other.submit(hold)
        assert f"{left_out.id} is not among them" in (await found("problem"))["workers"]


async def test_a_table_that_applies_to_no_agent_is_a_warning_unless_it_is_served_elsewhere(sqlite_project):
    sqlite_project.app("from reach_core import agent\n@agent(tags=['cheap'])\ndef tagged() -> None: ...", "tagged.py")
    tables = {"agents": {"tagged": {}, "cheap": {}, "far": {}}, "tags": {"cheap": {}, "billing": {}}}
    sqlite_project.configure(**tables, served_elsewhere=["far"])
    warnings = (await found("warning"))["configuration"]
    assert re.findall(r"\[(\S+)\] applies to no", warnings) == ["agents.cheap", "tags.billing"]


async def test_a_backlog_and_a_pending_count_that_keep_rising_are_problems(sqlite_project, monkeypatch):
    started = []

    @agent
    async def hold() -> None:
        started.append(1)
        await asyncio.Event().wait()

    async with sqlite_project.open(hold, worker={"drain": 0}) as reach:
        look = Overview.backlogs

        checking = asyncio.current_task()

        async def look_after_more_work(overview):
            if asyncio.current_task() is not checking:  # the worker's own look for stalled agents
                return await look(overview)
            await reach.submit(echo, "a")
            before = len(started)
            await reach.submit(hold)
            await until(lambda: len(started) > before)
            return await look(overview)

        with monkeypatch.context() as patch:
            patch.setattr(Overview, "backlogs", look_after_more_work)
            rising = await check_trend(reach, 0.05)
        assert [finding.level for finding in await check_trend(reach, 0.05)] == ["ok"]
    assert [finding.message for finding in rising] == [
        "the backlog of echo in the normal lane keeps rising: from 1 to 6 in 0.05 s",
        "the pending count of hold in the normal lane keeps rising: from 1 to 6 in 0.05 s",
    ]


@pytest.mark.parametrize("counts", [[0, 900, 900, 900, 900, 900], [5, 9, 2, 7, 8, 9]])
def test_a_burst_or_a_wobble_is_no_trend(counts):
    assert not keeps_rising(counts)


async def test_redis_is_checked_for_durability_and_for_room(sqlite_project, tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis"), args=["--appendonly", "no", "--maxmemory", "1gb"]) as server:
        sqlite_project.configure(storage=server.url)
        assert "CONFIG SET appendonly yes" in (await found("problem"))["storage"]
        sqlite_project.configure(redis={"allow_data_loss": True})
        async with sqlite_project.open(echo) as reach:
            await asyncio.gather(*(reach.run(echo, "a") for _ in range(1000)))
            assert "at 1,000 tasks a day" in (await found("ok"))["room"]
            await count(reach, await reach.overview.now(), {"tasks:completed": 99_000})
        assert "at 100,000 tasks a day" in (room := (await found("problem"))["room"])
        assert "Set max_finished_tasks" in room
        sqlite_project.configure(max_finished_tasks=1000)
        assert "room" in await found("ok")


async def test_options_for_a_misspelt_agent_are_pointed_out(sqlite_project):
    sqlite_project.configure(agents={"reserch": {"max_tokens_per_task": 1000}})
    assert "did you mean 'research'" in (await found("warning"))["configuration"]
