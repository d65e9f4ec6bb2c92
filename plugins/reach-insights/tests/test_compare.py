import asyncio
import random
from collections import Counter
from math import exp

import pytest
from reach_insights import intervals
from reach_insights.comparison import compare_versions
from reach_insights.histogram import Histogram

from reach_core import Context, Failure, UsageError, agent, pipeline
from reach_core.calls.counters import bucket
from tests.support.counters import count
from tests.support.model_server import ModelServer, Reply


@agent(name="summary")
async def wordy(ctx: Context, n: int) -> str:
    text = await ctx.complete("Say it all.", str(n))
    if n % 2:
        raise Failure("odd")
    return text


@agent(name="summary", temperature=0)
async def terse(ctx: Context, n: int) -> str:
    return await ctx.complete("Be brief.", str(n))


@agent
async def other() -> None:
    pass


def respond(request):
    return Reply(usage=((100 if "brief" in request.system else 900) + int(request.user), 10))


async def test_two_versions_show_what_changed_and_what_came_of_it(project):
    with ModelServer(respond) as server:
        project.configure(models={"default": server.settings()})
        for summary, label in ((wordy, "a"), (terse, "b")):
            async with project.open(summary, other, agents={"other": {"version": label}}) as reach:
                await asyncio.gather(*(reach.run(summary, n) for n in range(20)), return_exceptions=True)
                await reach.run(other)
        async with project.open(terse, agents={"summary": {"version": "never called"}}):
            pass
    found = project.json("compare", "summary")
    measures = {measure["name"]: measure for measure in found["measures"]}
    assert (found["before"]["calls"], found["after"]["calls"], found["other_versions"]) == (20, 20, [])
    assert found["settings"] == {"temperature": [0.2, 0]}
    assert '+    return await ctx.complete("Be brief.", str(n))' in found["source_diff"]
    wilson = {"value": 0.5, "low": 0.2993, "high": 0.7007, "n": 20}
    assert measures["in the end"]["before"] == pytest.approx(wilson, abs=1e-4)
    assert [measures["tokens a call"][side]["value"] for side in ("before", "after", "change")] == [919.5, 119.5, -800]
    verdicts = [measures[name]["verdict"] for name in ("in the end", "tokens a call", "clean answers")]
    assert verdicts == ["better", "better", "may be noise"]
    assert measures["model p50"]["after"]["n"] == 20
    assert {name: sorted(versions) for name, versions in found["also_changed"].items()} == {"other": ["a", "b"]}

    text = project.run("compare", "summary", found["after"]["version"], found["before"]["version"]).stdout
    assert "temperature: 0.0 -> 0.2" in text and "worse" in text and "Other agents changed" in text


def test_an_edited_constant_is_named_and_no_verdict_comes_without_the_caveat(sqlite_project):
    sqlite_project.app("""
        from prompts import GREETING
        from reach_core import agent

        @agent
        def greet() -> str:
            return GREETING
    """)
    for greeting in ("Hello there", "Rubbish"):
        sqlite_project.write("prompts.py", f"GREETING = {greeting!r}")
        sqlite_project.run("run", "greet")
    found, text = sqlite_project.json("compare", "greet"), sqlite_project.run("compare", "greet").stdout
    assert (found["changed_text"], found["source_diff"]) == (["prompts.GREETING"], [])
    assert "What it reads: prompts.GREETING" in text
    assert "not looked at outputs" in found["caveat"] and found["caveat"] in text


async def test_versions_are_chosen_by_their_last_calls_within_a_lane(sqlite_project):
    async with sqlite_project.open() as reach:
        now = await reach.overview.now()
        lives = [("one", "normal"), ("two", "normal"), ("three", "normal"), ("urgent", "high"), ("two", "normal")]
        for position, (version, lane) in enumerate(lives):
            await count(reach, now - 3000 + 300 * position, {"completed": 2}, version=version, lane=lane)
            await count(reach, now - 3000 + 300 * position, {"completed": 1}, agent="steady", version=lane, lane=lane)
        await count(reach, now, {"failed": 1}, version="")
        found = await compare_versions(reach, "old")
    assert (found.before.version, found.after.version, found.also_changed) == ("three", "two", {})
    assert {measure.verdict for measure in found.measures} == {"too few calls"}


async def test_what_cannot_be_compared_is_refused_with_the_choices(sqlite_project):
    chain = pipeline("chain", other, other)
    async with sqlite_project.open(chain, agents={"other": {"version": "v1"}}) as reach:
        await reach.run(chain)
        for name, options, message in (
            ("other", {}, r"needs two versions .* v1 \(2\)"),
            ("other", {"before": "v9"}, "'v9' of other has no calls"),
            ("chain", {}, "compare one of other"),
            ("othre", {}, "did you mean 'other'"),
        ):
            with pytest.raises(UsageError, match=message):
                await compare_versions(reach, name, **options)


def test_a_difference_of_rates_has_newcombes_interval():
    change = intervals.difference(intervals.proportion(48, 80), intervals.proportion(56, 70))
    assert (change.low, change.high) == pytest.approx((0.0524, 0.3339), abs=1e-4)


@pytest.mark.parametrize(("share", "z", "n"), [(0.5, 0, 15), (0.5, 0, 400), (0.95, 1.6449, 400)])
def test_latency_intervals_hold_the_truth_and_rarely_tell_equals_apart(share, z, n):
    source = random.Random(1)

    def sample():
        amounts = Counter(f"hop:{bucket(source.lognormvariate(0, 1))}" for _ in range(n))
        return intervals.quantile(Histogram(amounts, "hop"), share)

    estimates = [sample() for _ in range(400)]
    assert sum(found.low <= exp(z) <= found.high for found in estimates) >= 0.95 * 400
    changes = [*map(intervals.difference, estimates[::2], estimates[1::2])]
    assert sum(change.low > 0 or change.high < 0 for change in changes) <= 0.05 * 200


def test_a_mean_has_students_interval():
    values = range(1, 11)
    found = intervals.mean(sum(values), sum(value**2 for value in values), 10)
    assert (found.low, found.high) == pytest.approx((3.334, 7.666), abs=0.005)
