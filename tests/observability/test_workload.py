"""A scripted workload, served by two worker processes, gives its known figures in `stats` and at a scrape."""

import asyncio

import pytest

from reach_core import CallFailed, NeedsReview
from tests.support.model_server import ModelServer, Reply
from tests.support.project import until
from tests.support.redis_server import free_port
from tests.support.scraping import scraped

APP = """
    import asyncio, pathlib
    from pydantic import BaseModel
    from reach_core import Context, Failure, agent, pipeline

    class Score(BaseModel):
        score: int

    @agent(priority="high")
    async def slow(seconds: float) -> None:
        await asyncio.sleep(seconds)

    @agent
    async def flaky(name: str) -> None:
        if not (mark := pathlib.Path(name)).exists():
            mark.touch()
            raise RuntimeError("once")

    @agent
    async def broken() -> None:
        raise Failure("no")

    @agent(retries=2)
    async def hopeless() -> None:
        raise RuntimeError("always")

    @agent
    async def judge(ctx: Context, kind: str) -> int:
        return (await ctx.complete("Score it.", kind, output=Score)).score

    @agent
    async def write(ctx: Context, text: str) -> str:
        return await ctx.complete("Write.", text)

    @agent
    async def tidy(text: str) -> str:
        await asyncio.sleep(0.1)
        return text

    daily = pipeline("daily", write, tidy)
"""


def respond(request):
    if request.system.startswith("Write"):
        return Reply("text", usage=(200, 100), delay=0.2)
    text = {"sloppy": '{"score": 1,}', "wrong": '{"grade": "A"}'}.get(request.user, '{"score": 1}')
    return Reply(text, usage=(1000, 50, 400), delay=0.3)


async def run_workload(reach):
    work = [("slow", 0.2)] * 9 + [("slow", 0.8)] + [("flaky", f"mark{n}") for n in range(4)]
    work += [("broken", None)] * 2 + [("hopeless", None)] + [("daily", "topic")] * 3
    work += [("judge", kind) for kind in ["clean"] * 6 + ["sloppy"] * 2 + ["wrong"] * 2]
    outcomes = await asyncio.gather(*(reach.run(*item) for item in work), return_exceptions=True)
    assert [type(o) for o in outcomes if isinstance(o, Exception)] == [CallFailed, CallFailed, NeedsReview]
    return await reach.messages(limit=100)


async def test_known_delays_failures_and_tokens_show_in_stats_and_at_a_scrape(project):
    port = free_port()
    with ModelServer(respond) as server:
        project.app(APP)
        project.configure(
            models={"default": server.settings(prices={"input": 2, "output": 10})},
            prometheus={"port": port},
            insights={"targets": {"high": 0.5}},
            worker={"processes": {"high": 1, "normal": 1, "low": 0}},
        )
        project.start("worker")
        async with project.open() as reach:
            await until(lambda: scraped(port, "reach_workers", 2))
            calls = await run_workload(reach)
        check_stats(project.json("stats"), calls)
        check_scrape(await until(lambda: scraped(port, "reach_calls_total", 33)), calls)
        check_text(project.run("stats", "--since", "1h").stdout)


def check_stats(stats, calls):
    totals, agents = stats["calls"], {row["agent"]: row for row in stats["agents"]}
    assert [totals[name] for name in ("count", "completed", "failed", "in_review", "retries")] == [33, 30, 2, 1, 8]
    assert (totals["success_first"], totals["success_final"]) == (24 / 33, 30 / 33)
    assert (stats["tasks"]["completed"], stats["tasks"]["failed"]) == (27, 2)
    assert [agents[name]["calls"]["retries"] for name in ("flaky", "hopeless", "judge")] == [4, 2, 2]

    high, normal, _ = stats["lanes"]
    hops = sorted(call.hop_time for call in calls if call.agent == "slow")
    assert hops[4] >= 0.19 and hops[9] >= 0.79
    for found in (high["calls"]["hop"], high["tasks"]["latency"]):
        assert [found[name] for name in ("p50", "p95", "p99")] == pytest.approx([hops[4], hops[9], hops[9]], rel=0.05)
    assert (high["target"], high["hop_on_target"], normal["target"]) == (0.5, False, 30)
    assert [(lane["workers"], lane["backlog"], lane["pending"]) for lane in (high, normal)] == [(1, 0, 0)] * 2

    judge = agents["judge"]["models"]
    assert [judge[f"{kind}_tokens"] for kind in ("input", "output", "cached")] == [12_000, 600, 4800]
    assert (judge["requests"], judge["unusable"], judge["cost"]) == (12, 2, pytest.approx(0.03))
    assert judge["answer_shares"] == {"clean": 0.6, "repaired": 0.2, "asked_again": 0.2}
    assert judge["context"]["p50"] == pytest.approx(1000, rel=0.045)
    slowest = max(call.history[-1].at - call.created_at - call.model_time for call in calls if call.agent == "judge")
    assert agents["judge"]["calls"]["hop"]["p99"] == pytest.approx(slowest, rel=0.045)

    [daily] = stats["pipelines"]
    assert (daily["name"], daily["tasks"]["completed"]) == ("daily", 3)
    assert daily["tasks"]["latency"]["p50"] >= 0.28
    assert [(hop["agent"], hop["calls"]["mean_tokens"]) for hop in daily["hops"]] == [("write", 300), ("tidy", 0)]
    assert daily["hops"][0]["calls"]["mean_model_time"] >= 0.19
    assert daily["hops"][1]["calls"]["mean_own_time"] >= 0.09
    assert sum(point["calls"] for point in stats["timeline"]) == 33


def check_scrape(metric, calls):
    assert [metric("reach_calls_total", state=s) for s in ("completed", "failed", "manual_review")] == [30, 2, 1]
    assert (metric("reach_first_attempt_calls_total"), metric("reach_retries_total")) == (24, 8)
    assert (metric("reach_tasks_total", state="completed"), metric("reach_tasks_total", called="daily")) == (27, 3)
    hops = [call.hop_time for call in calls if call.agent == "slow"]
    assert metric("reach_hop_seconds_sum", lane="high") == pytest.approx(sum(hops))
    for bound in ("0.1", "0.5", "1.0", "+Inf"):
        assert metric("reach_hop_seconds_bucket", lane="high", le=bound) == sum(hop <= float(bound) for hop in hops)
    assert metric("reach_task_seconds_sum", called="daily") >= 3 * 0.29
    tokens = [metric("reach_model_tokens_total", agent="judge", type=kind) for kind in ("input", "output")]
    assert tokens == [12_000, 600]
    assert metric("reach_model_cached_tokens_total", agent="judge") == 4800
    assert metric("reach_model_cost_total", agent="judge") == pytest.approx(0.03)
    outcomes = ("clean", "repaired", "asked_again", "unusable")
    assert [metric("reach_model_requests_total", agent="judge", outcome=o) for o in outcomes] == [6, 2, 2, 2]
    assert metric("reach_model_seconds_sum", agent="judge") >= 12 * 0.29


def check_text(text):
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert "Success 72.7% at the first attempt, 90.9% in the end" in lines
    assert "judge 10 60.0% 20.0% 20.0% 2 0" in lines
    assert any(line.startswith("high hop 10") and line.endswith("missed") for line in lines)
