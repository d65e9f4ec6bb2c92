"""What a model is told of its tools, and what comes of calling them."""

import asyncio
import json
import threading
from collections.abc import AsyncIterator, Iterator
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from reach_core import (
    CallFailed,
    Context,
    Failure,
    File,
    ModelResponse,
    ModelUnavailable,
    NeedsReview,
    ToolCall,
    agent,
    hookimpl,
    pipeline,
    resource,
)
from reach_core.testing import Sandbox, ScriptedModel, call_tool
from tests.support.asking import Verdict


class Order(BaseModel):
    number: int
    sent: date


class OrderWithCost(Order):
    cost: int


class Refund(BaseModel):
    number: int
    note: str = ""


def look_up(number: Annotated[int, Field(description="As on the receipt")], verbose: bool = False) -> Order:
    """Find an order."""
    if number == 404:
        raise Failure("There is no order 404.")
    return OrderWithCost(number=number, sent=date(2027, 1, 2), cost=5)


@agent
async def refund(request: Refund) -> str:
    """Pay back."""
    if request.number == 404:
        raise Failure("Nothing to pay back.")
    return f"refunded {request.number}"


@agent(name="text.shout")
def shout(words: str) -> str:
    return words.upper()


def desk(*tools, options=(), **arguments):
    @agent(**dict(options))
    async def desk(ctx: Context, text: str):
        answer = await ctx.complete("Help.", text, tools=tools, **arguments)
        return answer if isinstance(answer, str) else answer.model_dump()

    return desk


async def results_of(calls, *tools, agents=(refund, shout), **settings):
    """What the model is told of one turn's calls, with a replay after every effect."""
    model, helper = ScriptedModel(calls, "Done."), desk(*tools)
    async with Sandbox(helper, *agents, model=model, replay=True, **settings) as reach:
        assert await reach.run(helper, "Go.") == "Done."
    results = model.prompts[-1].messages[2:]
    assert all(message.text.startswith("Error: ") == message.is_error for message in results)
    return [(message.text.removeprefix("Error: "), message.is_error) for message in results]


async def told_of(*tools, agents=()):
    model, helper = ScriptedModel("Done."), desk(*tools)
    async with Sandbox(helper, *agents, model=model) as reach:
        await reach.run(helper, "Go.")
    return {tool.name: tool for tool in model.prompts[0].tools}


async def test_functions_and_agents_answer_in_the_order_of_their_calls():
    calls = [call_tool("refund", number=7), call_tool("look_up", number=7), call_tool("text_shout", words="hi")]
    assert await results_of(calls, look_up, refund, "text.shout") == [
        ("refunded 7", False),
        ('{"number":7,"sent":"2027-01-02"}', False),
        ("HI", False),
    ]


async def test_the_model_is_told_names_descriptions_and_parameters():
    @agent
    def status() -> str: ...

    @agent
    def latest(refunds: list[Refund] | None = None) -> str: ...

    loud = pipeline("loud", shout, shout)
    told = await told_of(look_up, refund, "text.shout", status, latest, loud, agents=[shout])
    assert list(told) == ["look_up", "refund", "text_shout", "status", "latest", "loud"]
    assert (told["look_up"].description, told["refund"].description) == ("Find an order.", "Pay back.")
    assert told["look_up"].parameters == {
        "type": "object",
        "properties": {
            "number": {"type": "integer", "description": "As on the receipt"},
            "verbose": {"type": "boolean", "default": False},
        },
        "required": ["number"],
        "additionalProperties": False,
    }
    assert list(told["refund"].parameters["properties"]) == ["number", "note"]
    words = {"type": "object", "properties": {"words": {"type": "string"}}, "required": ["words"]}
    assert told["text_shout"].parameters == told["loud"].parameters == words
    assert told["status"].parameters == {"type": "object", "properties": {}}
    assert (told["latest"].parameters["required"], list(told["latest"].parameters["$defs"])) == ([], ["Refund"])


async def test_names_that_a_provider_would_refuse_stay_apart():
    names = ["a.b", "a_b", "查询", "退款", "x" * 70, "x" * 71]
    agents = [agent(name=name)(lambda _=None, name=name: name) for name in names]
    told = list(await told_of(*agents))
    assert all(name.isascii() and "." not in name and len(name) <= 64 for name in told)
    assert [text for text, _ in await results_of(list(map(call_tool, told)), *agents, agents=agents)] == names


async def test_the_context_and_bound_arguments_are_hidden_and_out_of_reach():
    class Shop:
        async def orders(self, pool: threading.Lock, /, context: Context, schema: int, *, user: str, **more) -> str:
            return f"{user} {schema} {pool.locked()} {context.attempt} {more}"

    tool = partial(Shop().orders, threading.Lock(), user="ann")
    assert list((await told_of(tool))["orders"].parameters["properties"]) == ["schema"]
    calls = [call_tool("orders", schema=1, **extra) for extra in ({}, {"user": "bob"}, {"context": 1}, {"more": 1})]
    assert await results_of(calls, tool) == [
        ("ann 1 False 1 {}", False),
        *((f"Invalid arguments: {name}: Extra inputs are not permitted", True) for name in ("user", "context", "more")),
    ]


async def test_mistakes_and_failures_go_back_to_the_model():
    expected = {
        "There is no tool 'desk'. The tools are: look_up, refund, text_shout.": call_tool("desk", text="again"),
        "The arguments are not JSON": ToolCall(id="", name="look_up", arguments='{"number": '),
        "The arguments must be a JSON object.": ToolCall(id="", name="refund", arguments="[7]"),
        "Invalid arguments: number: Field required": ToolCall(id="", name="look_up", arguments=""),
        "Invalid arguments: number: Input should be a valid integer": call_tool("look_up", number="seven"),
        "Invalid arguments: number: Field": call_tool("refund"),
        "Invalid arguments: word: there is only words": call_tool("text_shout", word="hi"),
        "There is no order 404.": call_tool("look_up", number=404),
        "Nothing to pay back.": call_tool("refund", number=404),
    }
    results = await results_of(list(expected.values()), look_up, refund, shout)
    assert [(text[: len(start)], is_error) for start, (text, is_error) in zip(expected, results, strict=True)] == [
        (start, True) for start in expected
    ]


async def test_a_child_that_runs_out_of_retries_tells_the_model_nothing_of_its_exception():
    @agent(retries=0, on_exhausted="fail")
    def connect() -> str:
        raise ConnectionError("postgres://admin:secret@db")

    assert await results_of(call_tool("connect"), connect, agents=[connect]) == [("The tool failed.", True)]


async def test_a_long_result_is_cut_and_the_model_is_told():
    def dump() -> str:
        return "é" * 30

    note = "\n[The result is cut off here, after 10 of its 30 characters.]"
    calls = [call_tool("dump"), call_tool("text_shout", words="a" * 30)]
    results = await results_of(calls, dump, shout, defaults={"max_tool_result": 10})
    assert results == [("é" * 10 + note, False), ("A" * 10 + note, False)]


async def test_a_tool_can_give_a_file():
    picture = File(content=b"\x89PNG\xff\xfe", name="chart.png", type="image/png")

    def chart() -> File:
        return picture

    @agent
    def charts() -> list[File]:
        return [picture, picture]

    model, helper = ScriptedModel([call_tool("chart"), call_tool("charts")], "Done."), desk(chart, charts)
    async with Sandbox(helper, charts, model=model, replay=True) as reach:
        await reach.run(helper, "Go.")
    assert [message.files for message in model.prompts[-1].messages[2:]] == [(picture,), (picture, picture)]


async def test_a_file_that_is_too_large_to_store_is_left_out_and_the_model_is_told():
    def chart() -> File:
        return File(content=bytes(9000), name="chart.png", type="image/png")

    model, helper = ScriptedModel(call_tool("chart"), "Done."), desk(chart)
    async with Sandbox(helper, model=model, limits={"payload_bytes": 10_000}) as reach:
        await reach.run(helper, "Go.")
    result = model.prompts[-1].messages[-1]
    assert (result.text, result.files) == ("[chart.png]\n[The files are too large, and are left out.]", ())


async def test_a_default_is_the_functions_own_object_and_only_a_plain_one_is_shown():
    notes, missing = {"bob": "private"}, object()

    def note(text: str, size: int = 3, limit: int = None, book=notes, mark=missing) -> bool:  # noqa: RUF013
        book["ann"] = text
        return mark is missing

    model, helper = ScriptedModel(call_tool("note", text="Hello", limit=None), "Done."), desk(note)
    async with Sandbox(helper, model=model) as reach:
        await reach.run(helper, "Go.")
    assert (model.prompts[-1].messages[-1].text, notes["ann"]) == ("true", "Hello")
    shown = model.prompts[0].tools[0].parameters
    assert {name: each["default"] for name, each in shown["properties"].items() if "default" in each} == {
        "size": 3,
        "limit": None,
    }
    assert shown["required"] == ["text"]


async def test_a_file_inside_a_result_goes_as_a_file():
    picture = File(content=b"a picture", name="chart.png", type="image/png")

    def report() -> dict:
        return {"total": 3, "charts": [picture]}

    model, helper = ScriptedModel(call_tool("report"), "Done."), desk(report)
    async with Sandbox(helper, model=model) as reach:
        await reach.run(helper, "Go.")
    result = model.prompts[-1].messages[-1]
    assert (result.text, result.files) == ('{"total":3,"charts":["[chart.png]"]}', (picture,))


async def test_a_generator_gives_a_list():
    def plain(stop: int) -> Iterator[int]:
        yield from range(stop)
        if stop > 2:
            raise Failure("That is too many.")

    async def awaiting() -> AsyncIterator[str]:
        yield "one"

    calls = [call_tool("plain", stop=2), call_tool("plain", stop=3), call_tool("awaiting")]
    model, helper = ScriptedModel(calls, "Done."), desk(plain, awaiting)
    async with Sandbox(helper, model=model) as reach:
        await reach.run(helper, "Go.")
    assert model.prompts[-1].results == ["[0,1]", "Error: That is too many.", '["one"]']


async def test_an_agent_that_takes_bytes_gets_what_the_model_wrote_in_base64():
    received = []

    @agent
    def save(data: bytes) -> None:
        received.append(data)

    model, helper = ScriptedModel(call_tool("save", data="aGk="), "Done."), desk(save)
    async with Sandbox(helper, save, model=model) as reach:
        await reach.run(helper, "Save it.")
    assert received == [b"hi"]


class Payment(BaseModel):
    amount: Decimal = Decimal(0)
    due: datetime | None = None


@pytest.mark.parametrize("kind", ["function", "agent", "name"])
@pytest.mark.parametrize(
    ("written", "told"),
    [
        ('{"amount": 12345678901234567.89}', "12345678901234567.89 None"),
        ('{"amount": 19.90}', "19.90 None"),
        ('{"amuont": 5}', "Has an unknown key"),
        ('{"due": 20240115}', "Write this date with hyphens"),
        ('{"amount": 1, "amount": 2}', "one key twice"),
        (r'{"amount": 1, "note": "\frac{1}{2}"}', "write each backslash twice"),
    ],
)
async def test_a_tool_gets_what_the_model_wrote_or_does_not_run(kind, written, told):
    def pay(payment: Payment) -> str:
        return f"{payment.amount} {payment.due}"

    payer = agent(pay)
    call = ToolCall(id="", name="pay", arguments=f'{{"payment": {written}}}' if kind == "function" else written)
    model, helper = ScriptedModel(call, "Done."), desk({"function": pay, "agent": payer, "name": "pay"}[kind])
    async with Sandbox(helper, payer, model=model, replay=True) as reach:
        await reach.run(helper, "Go.")
    assert told in model.prompts[-1].results[0]


async def test_a_string_in_an_annotation_describes_its_parameter():
    def weather(city: Annotated[str, "In English"], days: Annotated[int, "unused", Field(description="Ahead")]) -> str:
        return "Rain."

    model, helper = ScriptedModel("Done."), desk(weather)
    async with Sandbox(helper, model=model) as reach:
        await reach.run(helper, "Go.")
    parameters = model.prompts[0].tools[0].parameters["properties"]
    assert [parameter.get("description") for parameter in parameters.values()] == ["In English", "Ahead"]


async def test_an_agent_whose_payload_is_a_file_can_be_a_tool():
    @agent
    async def read(file: File) -> str:
        return file.content.decode()

    model, helper = ScriptedModel(call_tool("read", content="aGk=", name="a", type="text/plain"), "Done."), desk(read)
    async with Sandbox(helper, read, model=model) as reach:
        await reach.run(helper, "Go.")
    assert model.prompts[-1].results == ["hi"]


async def test_what_only_looks_like_a_file_is_given_as_json():
    def listing() -> dict:
        return {"content": "Three pages.", "name": "a.pdf", "type": "application/pdf"}

    [(text, _)] = await results_of(call_tool("listing"), listing)
    assert json.loads(text) == listing()


async def test_the_calls_of_a_turn_run_at_once():
    barrier = threading.Barrier(3, timeout=20)

    def meet(n: int) -> int:
        barrier.wait()
        return n

    assert await results_of([call_tool("meet", n=n) for n in range(3)], meet) == [(str(n), False) for n in range(3)]


async def test_another_exception_is_retried_with_the_same_reply_and_idempotency_key():
    keys = []

    async def charge(ctx: Context) -> str:
        keys.append(ctx.idempotency_key)
        if len(keys) <= 2:
            raise ConnectionError("down")
        return "charged"

    model = ScriptedModel([call_tool("charge"), call_tool("refund", number=404)], "Done.")
    helper = desk(charge, refund, options={"retries": 1})
    async with Sandbox(helper, refund, model=model) as reach:
        task = await reach.submit(helper, "Go.")
        with pytest.raises(NeedsReview, match="down"):
            await task.result()
        await reach.review.retry(task.id)
        assert await task.result() == "Done."
    assert (len(keys), len(set(keys)), len(model.prompts)) == (3, 1, 2)


async def test_no_tool_runs_from_a_reply_that_is_cut_off():
    ran = []

    def pay(amount: int) -> None:
        ran.append(amount)

    cut_off = ModelResponse(text="", finish_reason="length", model="m", tool_calls=[call_tool("pay", amount=1)])
    model, helper = ScriptedModel(cut_off, call_tool("pay", amount=100), "Paid."), desk(pay)
    async with Sandbox(helper, model=model) as reach:
        assert await reach.run(helper, "Go.") == "Paid."
    assert ran == [100]
    assert "cut off" in model.prompts[1].user
    assert [message.text for message in model.prompts[2].messages] == ["Go.", "", "null"]


async def test_each_request_has_its_own_retries_and_the_last_answer_is_checked():
    def check(verdict):
        if verdict.score > 5:
            raise ValueError("at most 5")

    down = ModelUnavailable("503")
    model = ScriptedModel(down, down, ["Let me see.", call_tool("look_up", number=7)], down, {"score": 9}, {"score": 3})
    helper = desk(look_up, options={"retries": 2}, output=Verdict, check=check)
    async with Sandbox(helper, model=model, replay=True) as reach:
        assert await reach.run(helper, "Go.") == {"score": 3}
    assert [message.role for message in model.prompts[-1].messages] == ["user", "assistant", "tool", "user"]
    assert "at most 5" in model.prompts[-1].user


async def test_past_max_turns_the_call_goes_to_review_and_a_retry_allows_as_many_again():
    model = ScriptedModel(*[call_tool("refund", number=404)] * 7, "Done.")
    helper = desk(refund, options={"max_turns": 3})
    async with Sandbox(helper, refund, model=model) as reach:
        task = await reach.submit(helper, "Go.")
        for asked in (3, 6):
            with pytest.raises(NeedsReview, match="max_turns = 3"):
                await task.result()
            assert len(model.prompts) == len((await reach.exchanges(task.id))[0].turns) == asked
            await reach.review.retry(task.id)
        assert await task.result() == "Done."
        assert len((await task.trace()).calls) == 1 + 7


async def test_a_cap_stops_the_loop_and_raising_it_goes_on():
    model = ScriptedModel(*[call_tool("look_up", number=7)] * 4, "Done.")
    helper = desk(look_up, options={"max_tokens_per_task": 5})
    async with Sandbox(helper, model=model) as reach:
        task = await reach.submit(helper, "Go.")
        with pytest.raises(NeedsReview, match="max_tokens_per_task"):
            await task.result()
        assert len(model.prompts) == 2
        await reach.review.retry(task.id, max_tokens=1000)
        assert await task.result() == "Done."
    assert len(model.prompts) == 5


async def test_a_failed_child_that_is_retried_gets_a_new_reply():
    outcomes = [Failure("closed"), "open"]

    @agent
    def door() -> str:
        if isinstance(outcome := outcomes.pop(0), Failure):
            raise outcome
        return outcome

    @agent
    async def visit(ctx: Context) -> str:
        if (answer := await ctx.complete("Help.", "Go.", tools=[door])) == "It is closed.":
            raise Failure(answer)
        return answer

    model = ScriptedModel(call_tool("door")).when("closed", "It is closed.").when("open", "It is open.")
    async with Sandbox(visit, door, model=model) as reach:
        task = await reach.submit(visit)
        with pytest.raises(CallFailed):
            await task.result()
        await reach.review.retry((await task.trace()).calls[1].message_id)
        assert await task.result() == "It is open."
        [exchange] = await reach.exchanges(task.id)
    assert [(turn.text, [use.result for use in turn.tools]) for turn in exchange.turns] == [
        ("", ["open"]),
        ("It is open.", []),
    ]


async def test_a_bound_argument_counts_as_input_and_a_resource_does_not():
    @resource
    async def visits():
        yield []

    def whoami(log: list, user: str) -> str:
        return user

    def count(log: list) -> None:
        log.append(1)

    @agent
    async def account(ctx: Context, user: str) -> str:
        log = await ctx.use(visits)
        answer = await ctx.complete("Help.", "Go.", tools=[partial(whoami, log, user=user), partial(count, log)])
        if answer == "ann":
            raise Failure("not her")
        return answer

    model = ScriptedModel(call_tool("whoami"), call_tool("count"), "ann", lambda prompt: prompt.results[0])
    async with Sandbox(account, model=model, replay=True) as reach:
        task = await reach.submit(account, "ann")
        with pytest.raises(CallFailed, match="not her"):
            await task.result()
        await reach.review.retry(task.id, payload="bob")
        assert await task.result() == "bob"


def needs_a_pool(pool: asyncio.Queue) -> None: ...
def gives_a_pool() -> asyncio.Queue: ...
def add(*numbers: int) -> int: ...


@pytest.mark.parametrize(
    ("tools", "problem"),
    [
        ([lambda: 1], "a lambda cannot be a tool"),
        ([look_up, partial(look_up, 1)], "two tools are named 'look_up'"),
        ([7], "a tool is a function"),
        (["refnud"], "did you mean 'refund'"),
        ([needs_a_pool], "Bind what the model cannot give"),
        ([gives_a_pool], "a result without a JSON form"),
        ([Payment], "the class Payment cannot be a tool"),
        ([add], r"cannot fill \*numbers"),
        ([partial(look_up, nmuber=1)], "parameters of the tool look_up cannot be read"),
    ],
)
async def test_a_tool_that_cannot_work_fails_the_call_before_any_request(tools, problem):
    helper = desk(*tools)
    async with Sandbox(helper, refund) as reach:
        with pytest.raises(CallFailed, match=problem):
            await reach.run(helper, "Go.")
        assert reach.model.prompts == []


async def test_an_observer_hears_of_each_tool_once():
    heard = []

    class Listener:
        def observe(self, event):
            assert not hasattr(event, "tool")

        def observe_tool(self, event):
            heard.append(event.tool)

        @hookimpl
        def reach_metrics(self):
            return [self]

    model = ScriptedModel([call_tool("look_up", number=404), call_tool("refund", number=7)], "Done.")
    helper = desk(look_up, refund)
    sandbox = Sandbox(helper, refund, model=model, replay=True)
    sandbox._plugins.append(Listener())
    async with sandbox as reach:
        task = await reach.submit(helper, "Go.")
        await task.result()
        child = (await task.trace()).calls[1].message_id
    assert sorted((use.name, use.result, use.is_error, use.message_id) for use in heard) == [
        ("look_up", "Error: There is no order 404.", True, None),
        ("refund", "refunded 7", False, child),
    ]
    assert all(use.started_at and use.duration is not None for use in heard)


async def test_an_adapter_converts_each_message_once_unless_an_earlier_one_has_changed(sqlite_project):
    converted, sent = [], []

    def as_texts(messages):
        converted.extend(message.text for message in messages)
        return [message.text for message in messages]

    model = ScriptedModel("", call_tool("page", number=1), call_tool("page", number=2), "Done.")

    class Converting(model.adapter()):
        name = "converting"

        async def chat(self, request):
            sent.append(request.converted(as_texts))
            assert sent[-1] == [message.text for message in request.messages]
            return await super().chat(request)

    class Plugin:
        @staticmethod
        @hookimpl
        def reach_adapters():
            return [Converting]

    def page(number: int) -> str:
        return f"page {number}"

    helper, models = desk(page), {"default": {"adapter": "converting", "model": "any"}}
    async with sqlite_project.open(helper, plugins=[Plugin], models=models) as reach:
        await reach.run(helper, "Go.")
    with_feedback = sent[1][0]
    assert converted == ["Go.", with_feedback, "Go.", "", "page 1", "", "page 2"]
