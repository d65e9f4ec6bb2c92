"""Choosing a model, and getting an answer that can be trusted."""

import msgspec
import pytest

from reach_core import CallFailed, ConfigError, Context, NeedsReview, agent
from tests.support.asking import Verdict, ask, attempts, judge
from tests.support.model_server import Reply


@pytest.mark.parametrize("adapter", ["openai", "anthropic"])
async def test_the_same_agents_run_on_either_provider(project, server, adapter):
    server.respond = lambda request: {"score": 3} if request.schema else request.user.upper()
    async with project.open(ask, judge, models={"default": server.settings(adapter)}) as reach:
        assert await reach.run(ask, "why?") == "WHY?"
        assert await reach.run(judge, "this") == Verdict(score=3)
    assert [request.protocol for request in server.requests] == [adapter] * 2
    assert server.requests[0].system == "Answer."
    assert '"score"' in server.requests[1].system


async def test_model_and_temperature_are_set_for_all_for_a_tag_or_for_one(project, server):
    agents = [agent(name=name, tags=tags)(ask.function) for name, tags in [("a", []), ("b", ["x"]), ("c", ["x"])]]
    project.configure(
        models={name: server.settings(model=name, max_output_tokens=500) for name in ("big", "small", "tiny")},
        defaults={"model": "big", "temperature": 0.5},
        tags={"x": {"model": "small", "temperature": 0.1}},
        agents={"c": {"model": "tiny", "temperature": 0, "max_output_tokens": 50}},
    )
    async with project.open(*agents) as reach:
        for each in agents:
            await reach.run(each, "why?")
    sent = [
        (request.body["model"], request.body["temperature"], request.body["max_tokens"]) for request in server.requests
    ]
    assert sent == [("big", 0.5, 500), ("small", 0.1, 500), ("tiny", 0, 50)]


async def test_without_a_model_the_error_shows_the_lines_to_add(sqlite_project):
    async with sqlite_project.open(ask) as reach:
        with pytest.raises(NeedsReview, match=r'\[models.default\]\nadapter = "openai"\nmodel = '):
            await reach.run(ask, "why?")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"adapter": "opnai", "model": "m"}, "did you mean 'openai'"),
        ({"model": "m"}, "adapter: .*installed adapters: .*openai"),
        ({"adapter": "openai"}, "models.default.model"),
        ({"adapter": "openai", "model": "m", "api_key": "sk-1"}, "api_key_env"),
    ],
)
async def test_a_wrong_table_is_refused_at_start_up(sqlite_project, table, message):
    with pytest.raises(ConfigError, match=message):
        async with sqlite_project.open(ask, models={"default": table}):
            pass


async def test_the_trace_shows_what_was_sent_after_a_step_down(project, server):
    server.queue(Reply("This response_format type is unavailable now", status=400), {"score": 1})
    async with project.open(judge) as reach:
        await (task := await reach.submit(judge, "this")).result()
        [attempt] = await attempts(reach, task)
    assert attempt.sent == {
        "model": "scripted",
        "temperature": 0.2,
        "max_tokens": 8192,
        "response_format": "json_object",
    }


@pytest.mark.parametrize("adapter", ["openai", "anthropic"])
async def test_a_key_reaches_no_log_trace_or_store(sqlite_project, server, monkeypatch, capfd, adapter):
    monkeypatch.setenv("MY_KEY", key := "sk-0123456789-secret")
    server.queue(Reply(key, status=500), Reply(body=key.encode()), f"Is it {key}?", Reply(key, status=401))
    models = {"default": server.settings(adapter, api_key_env="MY_KEY")}
    async with sqlite_project.open(judge, models=models, log_level="debug") as reach:
        with pytest.raises(NeedsReview, match=r"\[key\]") as caught:
            await reach.run(judge, "this")
        detail = msgspec.json.encode(await reach.call(caught.value.message_id))
    stored = b"".join(file.read_bytes() for file in (sqlite_project.folder / ".reach").iterdir())
    assert b"[key]" in stored
    assert key.encode() not in stored + detail + str(capfd.readouterr()).encode()


async def test_an_answer_is_recorded_as_clean_repaired_or_asked_again(project, server):
    server.queue({"score": 1}, 'Sure!\n```json\n{"score": 2,}\n```', {"score": "high"}, {"score": 3})
    outcomes = []
    async with project.open(judge) as reach:
        for score in 1, 2, 3:
            task = await reach.submit(judge, "this")
            assert await task.result() == Verdict(score=score)
            outcomes.append([attempt.outcome for attempt in await attempts(reach, task)])
    assert outcomes == [["clean"], ["repaired"], ["unusable", "asked_again"]]
    assert server.requests[-1].user.startswith("this")
    assert "score: Input should be a valid integer" in server.requests[-1].user


async def test_a_reply_is_shown_to_the_model_only_if_it_can_be_mended_and_is_no_copy(sqlite_project, server):
    server.queue("It is rather high.", {"score": "high"}, {"score": "high"}, {"score": 3})
    async with sqlite_project.open(judge, models={"default": server.settings()}, defaults={"backoff": 0.01}) as reach:
        assert await reach.run(judge, "this") == Verdict(score=3)
    _, after_prose, after_mistake, after_copy = (request.user for request in server.requests)
    assert ["high" in prompt for prompt in (after_prose, after_mistake, after_copy)] == [False, True, False]
    assert "no JSON object" in after_prose
    assert "score: Input should be a valid integer" in after_copy
    assert after_prose.splitlines()[-1] != after_mistake.splitlines()[-1]


@pytest.mark.parametrize(
    "reply",
    [
        Reply({"score": 1}, finish="length"),
        Reply({"score": 1}, finish="refusal"),
        Reply({"score": 1}, finish="network_error"),
        "   ",
        '{"score": 1',
        '{"score": 1} {"score": 2}',
    ],
    ids=["cut off", "refused", "unknown end", "empty", "unclosed", "ambiguous"],
)
async def test_a_doubtful_reply_is_never_a_success(sqlite_project, server, reply):
    server.respond = lambda request: reply
    async with sqlite_project.open(judge, models={"default": server.settings()}, defaults={"retries": 1}) as reach:
        with pytest.raises(NeedsReview, match="no usable answer in 2 tries"):
            await reach.run(judge, "this")


@pytest.mark.parametrize("awaited", [False, True])
async def test_the_users_check_goes_back_to_the_model(project, server, awaited):
    def check(numbers):
        if numbers != sorted(numbers):
            raise ValueError("put them in order")

    async def check_later(numbers):
        check(numbers)

    @agent
    async def count(ctx: Context) -> list[int]:
        return await ctx.complete("Count.", "Go.", output=list[int], check=check_later if awaited else check)

    server.queue({"value": [2, 1]}, {"value": [1, 2]})
    async with project.open(count) as reach:
        assert await reach.run(count) == [1, 2]
    assert "put them in order" in server.requests[1].user
    assert "[2, 1]" in server.requests[1].user


@pytest.mark.parametrize("awaited", [False, True])
async def test_a_check_that_returns_false_does_not_pass(project, server, awaited):
    async def is_high_later(verdict):
        return verdict.score > 3

    @agent
    async def rate(ctx: Context) -> int:
        check = is_high_later if awaited else lambda verdict: verdict.score > 3
        return (await ctx.complete("Rate.", "Go.", output=Verdict, check=check)).score

    server.queue({"score": 1}, {"score": 5})
    async with project.open(rate) as reach:
        assert await reach.run(rate) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"output": {"type": "object"}}, "output= takes a type"),
        ({"output": [Verdict]}, "output= takes a type"),
        ({"output": Verdict(score=1)}, "output= takes a type"),
        ({"user_prompt": b"Go."}, "a prompt is invalid"),
    ],
)
async def test_an_argument_of_the_wrong_kind_is_named(project, server, arguments, message):
    @agent
    async def rate(ctx: Context) -> None:
        await ctx.complete(**{"system_prompt": "Rate.", "user_prompt": "Go."} | arguments)

    async with project.open(rate) as reach:
        with pytest.raises(CallFailed, match=message):
            await reach.run(rate)
    assert not server.requests


async def test_a_check_that_breaks_does_not_cost_the_answer(project, server):
    errors = [OSError("the dictionary is away")]

    def check(text):
        if errors:
            raise errors.pop()

    @agent
    async def spell(ctx: Context) -> str:
        return await ctx.complete("Spell.", "Go.", check=check)

    async with project.open(spell) as reach:
        assert await reach.run(spell) == "ok"
    assert len(server.requests) == 1


async def test_a_replay_gets_the_valid_answer_and_pays_nothing(project, server):
    seen = []

    @agent
    async def shaky(ctx: Context) -> None:
        seen.append(await ctx.complete("Score it.", "this", output=Verdict))
        if len(seen) < 3:
            raise OSError

    server.queue("no idea", {"score": 2})
    async with project.open(shaky) as reach:
        await (task := await reach.submit(shaky)).result()
        assert (await task.trace()).usage.tokens == 30
    assert (seen, len(server.requests)) == ([Verdict(score=2)] * 3, 2)


async def test_a_recorded_answer_that_no_longer_passes_is_not_replayed(project, server):
    banned = []

    def check(text):
        if text in banned:
            raise ValueError("not that")

    @agent
    async def fussy(ctx: Context) -> str:
        word = await ctx.complete("Pick.", "Go.", check=check)
        if not banned:
            banned.append(word)
            raise OSError
        return word

    server.queue("first", "second")
    async with project.open(fussy) as reach:
        assert await reach.run(fussy) == "second"


async def test_a_request_that_can_never_work_fails_at_once(project, server):
    server.queue(Reply("The prompt is past the context length.", status=400))
    async with project.open(judge) as reach:
        with pytest.raises(CallFailed, match="past the context length"):
            await reach.run(judge, "this")
    assert len(server.requests) == 1
