"""The same agents against a real server, over each protocol. The file's name keeps it out of the default run.

    REACH_LIVE_URL=http://127.0.0.1:8089 pytest tests/live/live_models.py -s

The server speaks Anthropic's protocol at that URL and OpenAI's under /v1, as llama.cpp does. `REACH_LIVE_MODEL` names
the model, `REACH_LIVE_KEY` holds its key if it needs one, `REACH_LIVE_CALLS` (200) sets the size of each sample, and
`REACH_LIVE_CONCURRENT` (2) how many requests are sent at once. `-k tool` runs only the tests of tools, which need a
model that can call them.
"""

import asyncio
import os
from collections import Counter
from itertools import cycle, islice, product
from typing import Literal

import pytest
from pydantic import BaseModel

from reach_core import Context, NeedsReview, agent

pytestmark = pytest.mark.timeout(3600)


class Person(BaseModel):
    name: str
    age: int


class Mood(BaseModel):
    mood: Literal["happy", "sad"]


class Trip(BaseModel):
    city: str
    by_train: bool


QUESTIONS = [
    ("Give the person's name and age.", Person),
    ("Say how the person feels.", Mood),
    ("Say where the person went, and whether by train.", Trip),
    ("Give the person's age.", int),
]
TEXTS = [
    f"{name}, {20 + 7 * n % 50}, went to {city} by {('train', 'car')[n % 2]} and was {('happy', 'sad')[n % 3 == 0]}."
    for n, (name, city) in enumerate(
        product(
            ["Ana", "Bo", "Chen", "Dara", "Eli", "Fay", "Gus", "Hana", "Ivo", "Jo"],
            ["Oslo", "Lima", "Rome", "Pune", "Kyiv"],
        )
    )
]


@agent
async def tell(ctx: Context, question: str) -> str:
    return await ctx.complete("Answer in one short sentence.", question)


@agent
async def extract(ctx: Context, case: tuple[str, int]) -> str:
    text, (instruction, output) = case[0], QUESTIONS[case[1]]
    return repr(await ctx.complete(instruction, text, output=output))


def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return f"It is sunny in {city}."


@agent(max_turns=2, temperature=0)
async def forecast(ctx: Context, stream: bool) -> str:
    question = "What is the weather in Paris?"
    return await ctx.complete("You are a helpful assistant.", question, tools=[get_weather], stream=stream)


@pytest.fixture(params=["openai", "anthropic"])
def model(request, sqlite_project):
    defaults = {"backoff": 0.01, "max_output_tokens": 64, "model_timeout": 600, "timeout": 3600}
    sqlite_project.configure(defaults=defaults, log_level="error")
    return {
        "adapter": request.param,
        "model": os.environ.get("REACH_LIVE_MODEL", "local"),
        "base_url": os.environ["REACH_LIVE_URL"].rstrip("/") + "/v1",
        "max_concurrent": int(os.environ.get("REACH_LIVE_CONCURRENT", 2)),
        **({"api_key_env": "REACH_LIVE_KEY"} if "REACH_LIVE_KEY" in os.environ else {}),
    }


async def sample(project, model):
    """How each of the structured calls ended."""
    cases = islice(cycle(product(TEXTS, range(len(QUESTIONS)))), int(os.environ.get("REACH_LIVE_CALLS", 200)))
    async with project.open(extract, models={"default": model}) as reach:
        tasks = [await reach.submit(extract, case) for case in cases]
        await asyncio.gather(*(task.result() for task in tasks), return_exceptions=True)
        tries = [(await reach.call(task.id)).model_attempts for task in tasks]
    outcomes = Counter(attempts[-1].outcome for attempts in tries)
    print(f"\n{model['adapter']}, sent {tries[0][-1].sent}: {dict(outcomes)} in {sum(map(len, tries))} requests")
    return outcomes


async def test_text_is_answered_and_measured(sqlite_project, model):
    async with sqlite_project.open(tell, models={"default": model}) as reach:
        task = await reach.submit(tell, "What is the capital of France?")
        assert "Paris" in await task.result()
        usage = (await task.trace()).usage
    assert usage.input_tokens > 10
    assert usage.output_tokens > 0


async def test_a_cut_off_reply_is_no_answer(sqlite_project, model):
    async with sqlite_project.open(tell, models={"default": model}, defaults={"max_output_tokens": 1}) as reach:
        with pytest.raises(NeedsReview, match="cut off"):
            await reach.run(tell, "Describe the seasons.")


@pytest.mark.parametrize("model", ["openai"], indirect=True)
async def test_under_one_percent_end_unparsed_where_the_server_enforces_the_schema(sqlite_project, model):
    outcomes = await sample(sqlite_project, model)
    assert outcomes["unusable"] + outcomes["error"] < outcomes.total() / 100


async def test_where_it_does_not_few_end_unparsed_and_those_go_to_review(sqlite_project, model):
    """Over Anthropic's protocol llama.cpp ignores the schema, and the adapter sends no temperature of its own."""
    settings = {"openai": {"native_schema": False}, "anthropic": {"extra_body": {"temperature": 0.2}}}
    outcomes = await sample(sqlite_project, model | settings[model["adapter"]])
    assert outcomes.keys() <= {"clean", "repaired", "asked_again", "unusable"}
    assert outcomes["unusable"] < outcomes.total() * 0.05  # the rate is near 1%, where chance would decide
    async with sqlite_project.open() as reach:
        assert len(await reach.review.list(reason="no usable answer in 5 tries")) == outcomes["unusable"]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("model", "settings"),
    [("openai", {}), ("openai", {"api": "responses"}), ("anthropic", {"extra_body": {"temperature": 0}})],
    indirect=["model"],
    ids=["chat", "responses", "anthropic"],
)
async def test_a_tool_runs_and_the_server_takes_its_result(sqlite_project, model, settings, stream):
    async with sqlite_project.open(forecast, models={"default": model | settings}) as reach:
        task = await reach.submit(forecast, stream)
        (ending,) = await asyncio.gather(task.result(), return_exceptions=True)
        (exchange,) = await reach.exchanges(task.id)
        attempts = (await reach.call(task.id)).model_attempts
    print(f"\n{attempts[-1].sent}: {ending}")
    assert isinstance(ending, str) or "max_turns" in str(ending)  # a small model repeats its call
    first, second, *_ = exchange.turns
    assert (first.tools[0].name, first.tools[0].result) == ("get_weather", "It is sunny in Paris.")
    assert second.usage.input_tokens > first.usage.input_tokens
    sent = attempts[0].sent  # only an exchange's first request stores that
    assert (sent.get("api"), "stream" in sent) == (settings.get("api"), stream)
