import asyncio
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from reach_insights import read_stats
from reach_insights.counters import read_periods

from reach_core import CallFailed, Context, Failure, UnknownAgent, agent, pipeline
from reach_core.calls.counters import bucket
from tests.support.counters import count, fold, take_back
from tests.support.model_server import ModelServer, Reply
from tests.support.project import until, until_state

HOUR, DAY = 3600, 86_400


@agent
async def echo(text: str) -> str:
    return text


@agent
async def chat(ctx: Context, text: str) -> str:
    return await ctx.complete("Reply.", text)


async def test_unknown_usage_is_not_zero(sqlite_project):
    with ModelServer(lambda request: Reply(usage=(7, 3) if request.user == "counted" else None)) as server:
        async with sqlite_project.open(chat, models={"default": server.settings()}) as reach:
            await reach.run(chat, "silent")
            stats = await read_stats(reach)
            assert (stats.models.input_tokens, stats.models.cost, stats.calls.mean_tokens) == (None, None, None)
            await reach.run(chat, "counted")
    lines = [" ".join(line.split()) for line in sqlite_project.run("stats").stdout.splitlines()]
    assert "Tokens 7 in, 3 out; not reported for 1 of 2 requests" in lines
    assert "chat 2 7+ 3+ - 7 7" in lines


async def test_a_call_that_a_person_rescued_counts_once_and_not_as_a_first_attempt(project):
    tries = []

    @agent(retries=1, on_exhausted="fail")
    async def fragile() -> None:
        tries.append(1)
        if len(tries) < 3:
            raise RuntimeError

    async with project.open(fragile) as reach:
        task = await reach.submit(fragile)
        await until_state(task, "failed")
        await reach.review.retry(task.id)
        await task.result()
        stats = await read_stats(reach)
    assert (stats.calls.count, stats.calls.retries, stats.calls.success_first, stats.calls.success_final) == (
        1,
        2,
        0,
        1,
    )
    assert (stats.tasks.completed, stats.tasks.failed) == (1, 0)


async def test_a_question_and_a_cancelled_call_are_no_failures_but_a_discarded_call_is(sqlite_project):
    @agent
    async def asking(ctx: Context) -> str:
        return await ctx.ask("Yes?")

    @agent(retries=0)
    async def stuck() -> None:
        raise RuntimeError

    async with sqlite_project.open(asking, stuck) as reach:
        question, parked = await reach.submit(asking), await reach.submit(stuck)
        await until_state(question, "manual_review")
        await until_state(parked, "manual_review")
        assert (await read_stats(reach)).calls.in_review == 1
        await question.cancel()
        await reach.review.discard(parked.id)
        calls = (await read_stats(reach)).calls
    assert (calls.count, calls.discarded, calls.cancelled, calls.in_review) == (1, 1, 1, 0)


async def test_waiting_for_approval_is_no_failure_and_approval_is_no_second_attempt(sqlite_project):
    @agent(approval=True)
    async def pay(euros: int) -> None:
        pass

    async with sqlite_project.open(pay) as reach:
        approved, edited, waiting = tasks = [await reach.submit(pay, 1) for _ in range(3)]
        for task in tasks:
            await until_state(task, "manual_review")
        await reach.review.approve(approved.id)
        await approved.result()
        calls = (await read_stats(reach)).calls
        assert (calls.count, calls.in_review, calls.success_first, calls.success_final) == (1, 2, 1, 1)

        await reach.review.approve(edited.id, payload=2)
        await edited.result()
        await waiting.cancel()
        calls = (await read_stats(reach)).calls
    assert (calls.count, calls.in_review, calls.success_first, calls.success_final) == (2, 0, 0.5, 1)


async def test_backlog_pending_and_load_are_per_lane_and_leave_out_timers(project):
    @agent(concurrency=2)
    async def busy() -> None:
        await asyncio.Event().wait()

    @agent
    async def later(ctx: Context) -> None:
        await ctx.sleep(3600)

    async with project.open(busy, later, worker={"drain": 0, "lease": 2}) as reach:
        await until_state(await reach.submit(later, priority="low"), "suspended")
        for _ in range(5):
            await reach.submit(busy, priority="low")

        async def reported():
            lanes = (await read_stats(reach)).lanes
            return (lanes[2].slots, lanes[2].pending) == (1, 2) and lanes

        high, _, low = await until(reported)
    assert (low.backlog, low.workers, high.backlog, high.pending) == (3, 1, 0, 0)
    assert low.oldest_wait > 0


async def test_one_agent_or_pipeline_can_be_picked_and_a_misspelt_one_is_refused(sqlite_project):
    @agent
    async def refuse(text: str) -> str:
        raise Failure("no")

    both = pipeline("both", echo, refuse)
    async with sqlite_project.open(both) as reach:
        await reach.run(echo, "a")
        with pytest.raises(CallFailed):
            await reach.run(both, "a")
        assert [(a.agent, a.calls.count) for a in (await read_stats(reach, agent="echo")).agents] == [("echo", 2)]
        assert (await read_stats(reach, agent="both")).calls.success_final == 0.5
        assert [(await read_stats(reach, agent=name)).tasks.failed for name in ("both", "refuse")] == [1, 0]
        with pytest.raises(UnknownAgent, match="did you mean 'echo'"):
            await read_stats(reach, agent="ecko")


async def test_the_window_is_the_one_really_covered_and_a_step_holds_whole_periods(sqlite_project):
    async with sqlite_project.open() as reach:
        midnight = (await reach.overview.now() // DAY - 10) * DAY
        for at in (midnight - HOUR, midnight + HOUR, midnight + 20 * HOUR):
            await count(reach, at, {"completed": 1, f"hop:{bucket(2)}": 1})
        await fold(reach)
        noon = datetime.fromtimestamp(midnight + 12 * HOUR, UTC)
        stats = await read_stats(reach, since=noon)
    assert (stats.since.timestamp(), stats.calls.count, stats.step) == (midnight, 2, DAY)
    assert [point.calls for point in stats.timeline[:11]] == [2] + [0] * 10
    assert stats.timeline[0].hop.p50 == pytest.approx(2, rel=0.045)
    assert stats.timeline[1].hop is None
    assert "not from" in sqlite_project.run("stats", "--since", noon.isoformat()).stdout


async def test_folding_from_two_workers_at_once_loses_and_doubles_nothing(project):
    async with project.open() as first, project.open() as second:
        now = await first.overview.now()
        ages = [0, 300, *range(3 * HOUR, 4 * HOUR, 300), *range(5 * DAY, 6 * DAY, 2 * HOUR)]
        for turn in (1, 2):  # the second adds to periods that are already folded
            for age in ages:
                await count(first, now - age, {"completed": 3, "input_tokens": 10**12}, agent=f"agent{age % 7}")
            await asyncio.gather(fold(first), fold(second), fold(first), fold(second))
            await fold(first)
            stats = await read_stats(first)
            assert (stats.calls.completed, stats.models.input_tokens) == (
                turn * 3 * len(ages),
                turn * len(ages) * 10**12,
            )
        lengths = [period.length for period in await read_periods(first)]
        assert set(lengths) == {60, HOUR, DAY} and len(lengths) <= 6
        await fold(first, retention=2 * DAY)
        assert (await read_stats(first)).calls.completed == 2 * 3 * sum(age < DAY for age in ages)


async def test_a_count_that_is_taken_back_while_its_minute_is_folded_is_not_lost(project, monkeypatch):
    async with project.open() as reach:
        at, store = await reach.overview.now() - 3 * HOUR, reach._runtime.store
        await count(reach, at, {"failed": 1}, agent="first")
        await fold(reach)
        await count(reach, at, {"completed": 1}, agent="second")
        read = store.read

        async def read_and_be_overtaken(*arguments):
            records = await read(*arguments)
            monkeypatch.setattr(store, "read", read)
            await take_back(reach, at, "failed", agent="first")
            return records

        monkeypatch.setattr(store, "read", read_and_be_overtaken)
        await fold(reach)
        await fold(reach)
        calls = (await read_stats(reach)).calls
    assert (calls.failed, calls.completed) == (0, 1)


def test_installed_and_unused_the_plugins_import_nothing_heavy():
    code = """
import sys, types, reach_insights.plugin, reach_otel.plugin, reach_prometheus.plugin
config = types.SimpleNamespace(sections={})
print(reach_otel.plugin.reach_metrics(config) + reach_prometheus.plugin.reach_metrics(config))
print(sorted({"pydantic", "rich", "opentelemetry", "prometheus_client"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["[]", "[]"]
