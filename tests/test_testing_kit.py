"""The kit, used as its docs say."""

import inspect
import random

import pytest
from pydantic import BaseModel

from reach_core import Agent, AgentOptions, CallFailed, Context, ModelUnavailable, NeedsReview, agent
from reach_core.agents.agent import Options


class Plan(BaseModel):
    steps: list[str]


@agent(model="clever", temperature=0.7)
async def plan(ctx: Context, goal: str) -> Plan:
    return await ctx.complete("Make a plan.", goal, output=Plan)


async def test_the_scripted_model_answers_and_records_its_prompts(sandbox, scripted_model):
    scripted_model.when("tea", Plan(steps=["boil"])).reply(ModelUnavailable("down"), "nonsense", {"steps": []})
    async with sandbox(plan) as reach:
        assert await reach.run(plan, "tea") == Plan(steps=["boil"])
        assert await reach.run(plan, "rest") == Plan(steps=[])
        with pytest.raises(CallFailed, match="no reply left"):
            await reach.run(plan, "more")
    assert [(prompt.user[:4], prompt.temperature) for prompt in scripted_model.prompts[:2]] == [
        ("tea", 0.7),
        ("rest", 0.7),
    ]
    assert len(scripted_model.prompts) == 5
    assert reach.skipped >= 2 + 4 - 1


async def test_retries_and_sleeps_take_no_time_and_keep_their_order(sandbox):
    woke = []

    @agent
    async def patient(ctx: Context) -> None:
        async def nap(seconds):
            await ctx.sleep(seconds)
            woke.append(seconds)

        await ctx.gather(nap(5), nap(7 * 86_400), nap(3))
        raise OSError("still down")

    async with sandbox(patient) as reach:
        with pytest.raises(NeedsReview):
            await reach.run(patient)
    assert woke[:2] == [3, 5]
    assert 7 * 86_400 + 25 <= reach.skipped <= 7 * 86_400 + 35
    assert [(notice.kind, notice.agent) for notice in reach.notices] == [("review", "patient")]


async def test_a_gather_s_deadline_is_a_timer_too(sandbox):
    @agent
    async def slow(ctx: Context) -> None:
        await ctx.sleep(3600)

    @agent
    async def hurried(ctx: Context) -> None:
        await ctx.gather(ctx.call(slow), timeout=20)

    async with sandbox(slow, hurried) as reach:
        with pytest.raises(NeedsReview, match="timeout of 20 s"):
            await reach.run(hurried)


@pytest.mark.parametrize(("after", "plain"), [(1, [0, 0, 1, 2]), (2, [0, 1, 0, 1, 2]), (None, [0, 1, 2, 0, 1, 2])])
async def test_a_crash_replays_plain_code_and_nothing_recorded(sandbox, after, plain):
    passed, sent = [], []

    @agent
    async def mail(ctx: Context) -> int:
        for n in range(3):
            passed.append(n)
            await ctx.step(sent.append, n)
        return ctx.attempt

    async with sandbox(mail) as reach:
        reach.crash(mail, after=after)
        assert await reach.run(mail) == 2
    assert (passed, sent) == (plain, [0, 1, 2])


async def test_a_crash_shows_up_an_agent_that_cannot_be_replayed(sandbox):
    @agent
    async def careless(ctx: Context) -> None:
        await ctx.step(str, random.random())

    async with sandbox(careless) as reach:
        reach.crash(careless)
        with pytest.raises(NeedsReview, match="After a restart"):
            await reach.run(careless)


async def test_replaying_after_every_effect_finds_an_agent_that_is_not_safe_to_replay(sandbox, scripted_model):
    starts, sent = [], []

    @agent
    async def work(ctx: Context, is_safe: bool) -> str:
        starts.append(is_safe)
        await ctx.step(sent.append, await ctx.complete("Draft it.", ""))
        await ctx.sleep(3600)
        await ctx.step(str, await ctx.now() if is_safe else len(starts))
        return "done"

    scripted_model.when("Draft", "a draft")
    async with sandbox(work, replay=True) as reach:
        assert await reach.run(work, True) == "done"
        assert (len(starts), sent) == (6, ["a draft"])
        with pytest.raises(NeedsReview, match="step str, which got an input that matches none"):
            await reach.run(work, False)


def test_the_options_that_type_checkers_know_are_those_that_agents_take():
    arguments = set(inspect.signature(Agent).parameters) - {"function", "stages", "options"}
    assert set(Options.__annotations__) == arguments | set(AgentOptions.model_fields)
