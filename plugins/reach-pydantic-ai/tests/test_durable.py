"""An agent as its author wrote it, with the provider faked at the HTTP level."""

import asyncio
import itertools
import json
import signal
import threading
from contextlib import aclosing, closing
from dataclasses import dataclass
from uuid import UUID, uuid4

import pytest
from openai import AsyncOpenAI
from pydantic import BaseModel, Field
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    FunctionToolset,
    ModelRetry,
    PromptedOutput,
    RunContext,
    TextOutput,
    ToolDefinition,
    ToolOutput,
)
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import SchemaValidator, core_schema
from reach_pydantic_ai import ReachDurability, durable, tool_approval

from reach_core import CallFailed, Conflict, Context, NeedsReview, UsageError, agent, current_context, resource
from reach_core.extend import Host, keys
from reach_core.testing import Sandbox
from tests.support.model_server import Call, ModelServer, Reply
from tests.support.project import until, until_state


class Order(BaseModel):
    number: int
    state: str


@pytest.fixture
def server():
    with ModelServer(lambda request: " ".join(request.results) or "ok") as server:
        yield server


@pytest.fixture
async def client(server):
    async with AsyncOpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as client:
        yield client


@pytest.fixture
def model(client):
    return OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=client))


async def events_of(task):
    return [(event.kind, event.data) async for event in task.stream() if event.kind != "end"]


async def in_review(reach, count=1):
    async def listed():
        return len(items := await reach.review.list()) == count and items

    return await until(listed)


# Recording.

KILLED_APP = """
import os, signal
from pathlib import Path

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from reach_pydantic_ai import durable

clerk = Agent(OpenAIChatModel("scripted", provider=OpenAIProvider(base_url="{url}/v1", api_key="unused")))

@clerk.tool_plain
async def ticket(queue: str) -> int:
    with open("tickets.txt", "a") as file:
        print(queue, file=file)
    return len(Path("tickets.txt").read_text().split())

@clerk.tool_plain
def stamp() -> str:
    if not Path("killed").exists():
        Path("killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return "stamped"

support = durable(clerk, name="support")
"""


def test_a_killed_agent_repeats_nothing_that_was_recorded(sqlite_project, server):
    project = sqlite_project
    project.app(KILLED_APP.format(url=server.url))
    project.configure(worker={"lease": 2})
    server.queue([Call("ticket", {"queue": "a"}), Call("ticket", {"queue": "a"})], Call("stamp"))
    project.run("run", "support", "Go.", "--key", "once", check=-signal.SIGKILL)
    assert project.run("run", "support", "Go.", "--key", "once").stdout == "stamped\n"
    assert (project.folder / "tickets.txt").read_text() == "a\na\n"
    assert [request.turn for request in server.requests] == [0, 1, 2]
    before, after = server.requests[1:]
    assert sorted(before.results) == ["1", "2"]
    assert after.messages[: len(before.messages)] == before.messages


async def test_equal_parallel_calls_keep_their_own_results_on_every_replay(model, server):
    clerk, numbers, keys = Agent(model), itertools.count(1), []
    both_run = asyncio.Barrier(2)

    @clerk.instructions
    def never_the_same() -> str:
        return f"This is run {uuid4()}."

    @clerk.tool_plain
    async def ticket(queue: str, id: UUID = Field(default_factory=uuid4)) -> int:  # noqa: B008
        keys.append(current_context().idempotency_key)
        number = next(numbers)
        if number <= 2:
            await both_run.wait()
        return number

    call = Call("ticket", {"queue": "a"})
    server.queue([call, call], call)
    async with Sandbox(support := durable(clerk, name="support"), replay=True) as reach:
        assert await reach.run(support, "Go.") == "3"
    assert [said.text for said in server.requests[-1].messages if said.role == "tool"] == ["1", "2", "3"]
    assert (len(server.requests), len(set(keys)), len(keys)) == (3, 3, 3)


async def test_a_failed_tool_and_a_failed_request_are_all_that_a_retry_does_again(model, server):
    clerk, calls = Agent(model), []

    @clerk.tool_plain
    async def fetch(page: str) -> str:
        calls.append(page)
        if page == "flaky" and calls.count(page) < 3:
            raise ConnectionError("down")
        return page

    server.queue([Call("fetch", {"page": "sound"}), Call("fetch", {"page": "flaky"})], Reply(status=503))
    async with Sandbox(support := durable(clerk, name="support", retries=1)) as reach:
        task = await reach.submit(support, "Go.")
        [item] = await in_review(reach)
        await reach.review.retry(item.message_id)
        assert await task.result() == "sound flaky"
    assert sorted(calls) == ["flaky"] * 3 + ["sound"]
    assert [request.turn for request in server.requests] == [0, 1, 1]


async def test_a_rollback_asks_the_model_again_and_keeps_the_tools_work(model, server):
    clerk, paid = Agent(model), []
    clerk.tool_plain(name="pay")(lambda: paid.append(1))
    server.queue(Call("pay", id="first"), "One.", Call("pay", id="second"), "Two.")
    async with Sandbox(support := durable(clerk, name="support")) as reach:
        task = await reach.submit(support, "Go.")
        assert await task.result() == "One."
        await reach.review.rollback(task.id)
        assert (await task.result(), paid) == ("Two.", [1])


async def test_stored_bytes_grow_linearly_with_the_turns(model, server):
    clerk = Agent(model, instructions="Read on.")
    clerk.tool_plain(name="read")(lambda: "x" * 2000)
    server.respond = lambda request: Call("read") if request.turn < int(request.messages[0].text) else "Done."
    async with Sandbox(support := durable(clerk, name="support", stream=True)) as reach:

        async def stored(turns):
            task = await reach.submit(support, str(turns))
            await task.result()
            records = await Host(reach).store.read([keys.call(task.id), keys.journal(task.id), keys.notes(task.id)])
            return sum(len(value) for record in records for value in record.values())

        few, many = await stored(4), await stored(16)
    assert 3 * few < many < 4.2 * few


async def test_run_sync_is_told_what_to_do_instead_and_that_works(model, server):
    clerk = Agent(model, name="clerk", capabilities=[ReachDurability()])

    @agent
    def blocking(text: str) -> str:
        with closing(loop := asyncio.new_event_loop()):
            asyncio.set_event_loop(loop)  # or `run_sync` makes one, and leaves it open
            return clerk.run_sync(text).output

    @agent
    def advised(ctx: Context, text: str) -> str:
        return ctx.block_on(clerk.run(text)).output

    async with Sandbox(blocking, advised) as sandbox:
        with pytest.raises((CallFailed, NeedsReview), match=r"run_sync.*ctx\.block_on\(agent\.run\("):
            await sandbox.run(blocking, "Go.")
        assert not server.requests
        assert await sandbox.run(advised, "Go.") == "ok"


async def test_outside_a_call_the_agent_runs_as_before(model):
    clerk = Agent(model, name="clerk", capabilities=[ReachDurability(stream=True)])
    assert (await clerk.run("Hello.")).output == "ok"
    async with Sandbox(support := durable(clerk)) as reach:
        assert await reach.run(support, "Hello.") == "ok"
    with pytest.raises(UsageError, match="has no name"):
        durable(Agent(model))


# What its author expects of the library.


def shout(text: str) -> list[str]:
    return text.upper().split()


SHIPPED = {"number": 7, "state": "shipped"}


@pytest.mark.parametrize(
    ("output_type", "reply", "expected"),
    [
        (Order, Call("final_result", SHIPPED), Order(**SHIPPED)),
        ([ToolOutput(Order, name="order"), str, DeferredToolRequests], Call("order", SHIPPED), Order(**SHIPPED)),
        (PromptedOutput(Order), json.dumps(SHIPPED), Order(**SHIPPED)),
        (TextOutput(shout), "on time", ["ON", "TIME"]),
    ],
)
async def test_the_result_has_the_output_type(model, server, output_type, reply, expected):
    server.queue(reply)
    async with Sandbox(support := durable(Agent(model, name="support", output_type=output_type))) as reach:
        assert await reach.run(support, "Where is order 7?") == expected


async def test_output_retries_are_the_librarys_and_an_operators_retry_asks_anew(model, server):
    clerk = Agent(model, output_type=Order)
    wrong = Call("final_result", {"number": "seven"})
    server.queue(wrong, wrong, wrong, Call("final_result", SHIPPED))
    async with Sandbox(support := durable(clerk, name="support")) as reach:
        task = await reach.submit(support, "Where is order 7?")
        with pytest.raises(CallFailed, match="OutputRetriesExceeded"):
            await task.result()
        assert len(server.requests) == 2
        await reach.review.retry(task.id)
        assert await task.result() == Order(**SHIPPED)


@dataclass
class Shop:
    name: str


@resource
async def open_shop():
    yield Shop("north")


@pytest.mark.parametrize("deps", [Shop("north"), open_shop, lambda ctx: Shop(ctx.labels["shop"])])
async def test_deps_are_a_value_a_resource_or_a_function(model, server, deps):
    clerk = Agent(model, deps_type=Shop)

    @clerk.tool
    def where(ctx: RunContext[Shop]) -> str:
        return ctx.deps.name

    server.queue(Call("where"))
    async with Sandbox(support := durable(clerk, name="support", deps=deps)) as reach:
        assert await reach.run(support, "Where?", labels={"shop": "north"}) == "north"


async def test_an_edit_that_changes_the_deps_runs_the_tool_again(model, server):
    clerk = Agent(model, name="clerk", deps_type=Shop, capabilities=[ReachDurability()])

    @clerk.tool
    def where(ctx: RunContext[Shop]) -> str:
        return ctx.deps.name

    @agent
    async def support(shop: str) -> str:
        async with clerk.run_stream("Where?", deps=Shop(shop)) as result:
            return await result.get_output()

    server.respond = lambda request: request.results[0] if request.results else Call("where")
    async with Sandbox(support) as reach:
        task = await reach.submit(support, "north")
        assert await task.result() == "north"
        await reach.review.rollback(task.id, payload="south")
        assert await task.result() == "south"


class OwnToolset(AbstractToolset):
    id = None

    def __init__(self, ran):
        self.ran = ran

    async def get_tools(self, ctx):
        definition, anything = ToolDefinition(name="own"), SchemaValidator(core_schema.any_schema())
        return {"own": ToolsetTool(toolset=self, tool_def=definition, max_retries=1, args_validator=anything)}

    async def call_tool(self, name, tool_args, ctx, tool):
        self.ran.append(name)
        return name


async def test_every_kind_of_toolset_is_recorded_and_needs_no_id(model, server):
    ran = []

    def toolset_with(name):
        toolset = FunctionToolset()
        toolset.add_function(lambda: ran.append(name) or name, name=name)
        return toolset

    clerk = Agent(model, name="clerk", toolsets=[toolset_with("plain").prefixed("a"), OwnToolset(ran)])
    clerk.toolset(lambda ctx: toolset_with("dynamic"))

    @agent
    async def support(ctx: Context) -> str:
        return (await clerk.run("Go.", toolsets=[toolset_with("late")], capabilities=[ReachDurability()])).output

    server.queue([Call("a_plain"), Call("own"), Call("dynamic"), Call("late")])
    async with Sandbox(support, replay=True) as reach:
        assert await reach.run(support) == "plain own dynamic late"
    assert sorted(ran) == ["dynamic", "late", "own", "plain"]


async def test_a_result_without_a_json_form_fails_the_call_and_the_tool_runs_once(model, server):
    clerk, ran = Agent(model), []
    clerk.tool_plain(name="odd")(lambda: ran.append(1) or object())
    server.queue(Call("odd"))
    async with Sandbox(support := durable(clerk, name="support")) as reach:
        with pytest.raises(CallFailed, match="cannot be recorded as JSON"):
            await reach.run(support, "Go.")
    assert ran == [1]


async def test_text_and_tools_go_to_the_stream_once_and_rejected_text_is_taken_back(model, server):
    clerk = Agent(model)
    clerk.tool_plain(name="look_up")(lambda number: f"order {number} has shipped")

    @clerk.output_validator
    def polite(text: str) -> str:
        if text == "No.":
            raise ModelRetry("Be polite.")
        return text

    server.queue(Call("look_up", {"number": 7}, id="c"), "No.", Reply(pieces=["It has ", "shipped."], pace=0.01))
    async with Sandbox(support := durable(clerk, name="support", stream=True), replay=True) as reach:
        task = await reach.submit(support, "Where is order 7?")
        events = [event async for event in task.stream()]
    result = {"id": "c", "name": "look_up", "result": "order 7 has shipped", "is_error": False, "message_id": None}
    assert [(event.kind, event.data) for event in events[:4]] == [
        ("tool_call", {"id": "c", "name": "look_up", "arguments": '{"number":7}'}),
        ("tool_result", result),
        ("text", "No."),
        ("reset", None),
    ]
    assert events[2].source == events[3].source
    assert "".join(event.data for event in events[4:-1]) == "It has shipped."


async def test_the_text_of_a_broken_stream_is_taken_back(model, server):
    server.queue(Reply(pieces=["Half ", *"an answer that is cut off"], hang_up=True), "Whole.")
    async with Sandbox(support := durable(Agent(model), name="support", stream=True)) as reach:
        events = await events_of(await reach.submit(support, "Go."))
    assert events[0] == ("text", "Half ")
    assert events[-2:] == [("reset", None), ("text", "Whole.")]


async def test_text_arrives_while_the_model_is_still_writing(model, server):
    go_on = threading.Event()
    server.queue(Reply(pieces=["Half ", "an ", "answer."], stall_after=2, until=go_on))
    async with Sandbox(support := durable(Agent(model), name="support", stream=True)) as reach:
        task = await reach.submit(support, "Go.")
        async with aclosing(task.stream()) as events:
            assert (await anext(events)).data == "Half "
        go_on.set()
        assert await task.result() == "Half an answer."


# Usage.


@pytest.mark.parametrize("disabled", [[], ["capture"]])
@pytest.mark.parametrize("stream", [False, True])
async def test_each_request_is_in_the_trace_once_with_its_price(sqlite_project, model, server, stream, disabled):
    table = server.settings(prices={"input": 1000, "output": 2000})
    sqlite_project.configure(models={"priced": table}, plugins={"disabled": disabled})
    clerk = Agent(model, instructions="Be brief.")
    clerk.tool_plain(name="look_up")(lambda: "shipped")
    server.queue(Call("look_up"))
    async with sqlite_project.open(support := durable(clerk, name="support", stream=stream)) as reach:
        task = await reach.submit(support, "Where?")
        await task.result()
        usage, attempts = (await task.trace()).usage, (await reach.call(task.id)).model_attempts
    assert (usage.input_tokens, usage.output_tokens, usage.cost) == (20, 10, pytest.approx(0.04))
    assert [(each.model, each.system_prompt, each.user_prompt, each.text) for each in attempts] == [
        ("priced", "Be brief.", "Where?", "look_up({})"),
        ("priced", "Be brief.", "look_up: shipped", "shipped"),
    ]


async def test_a_key_that_an_error_repeats_is_not_stored(sqlite_project, client, model, server):
    client.api_key = key = "sk-the-real-key-0123456789"
    server.respond = lambda request: Reply(f"bad key {key}", status=401)
    agents = [durable(Agent(model), name=f"stream_{stream}", stream=stream, retries=0) for stream in (False, True)]
    async with sqlite_project.open(*agents) as reach:
        for each in agents:
            with pytest.raises(NeedsReview, match=r"ModelAuthenticationError.*bad key \[key\]"):
                await reach.run(each, "hello")
    stored = b"".join(path.read_bytes() for path in (sqlite_project.folder / ".reach").glob("*.db*"))
    assert b"bad key [key]" in stored
    assert key.encode() not in stored


async def test_a_cap_stops_the_run_and_a_higher_one_lets_it_go_on(model, server):
    clerk, ran = Agent(model), []
    clerk.tool_plain(name="look_up")(lambda: ran.append(1) or "shipped")
    server.queue(Reply(calls=[Call("look_up")], usage=(90_000, 10_000)))
    async with Sandbox(support := durable(clerk, name="support", max_tokens_per_task=50_000)) as reach:
        task = await reach.submit(support, "Where?")
        [item] = await in_review(reach)
        assert (item.code, len(server.requests)) == ("budget", 1)
        await reach.review.retry(task.id, max_tokens=200_000)
        assert await task.result() == "shipped"
    assert (ran, len(server.requests)) == ([1], 2)


async def test_without_reported_usage_each_request_is_charged_for_its_whole_conversation(model, server):
    clerk = Agent(model)
    clerk.tool_plain(name="look_up")(lambda: "shipped")
    server.respond = lambda request: Reply(calls=[Call("look_up")], usage=None)
    async with Sandbox(support := durable(clerk, name="support", max_tokens_per_task=2500)) as reach:
        await reach.submit(support, "x" * 3000)
        [item] = await in_review(reach)
    assert (item.code, len(server.requests)) == ("budget", 3)


@pytest.mark.parametrize("stream", [False, True])
async def test_each_model_of_a_fallback_is_counted_by_itself(model, client, server, stream):
    spare = OpenAIChatModel("spare", provider=OpenAIProvider(openai_client=client))
    server.queue(Reply(status=429))
    async with Sandbox(support := durable(Agent(FallbackModel(model, spare)), name="support", stream=stream)) as reach:
        task = await reach.submit(support, "Go.")
        assert await task.result() == "ok"
        attempts = (await reach.call(task.id)).model_attempts
    assert [(each.model, each.error_type, each.usage.tokens) for each in attempts] == [
        ("scripted", "429", 0),
        ("spare", None, 15),
    ]


async def test_an_agent_that_a_tool_runs_is_counted_and_recorded_with_that_tool(model, server):
    expert, clerk = Agent(model, name="expert", capabilities=[ReachDurability()]), Agent(model)

    @clerk.tool_plain
    async def consult() -> str:
        return (await expert.run("Well?")).output

    server.queue(Call("consult"), "Yes.")
    async with Sandbox(
        support := durable(clerk, name="support"), replay=True, plugins={"disabled": ["capture"]}
    ) as reach:
        task = await reach.submit(support, "Go.")
        assert await task.result() == "Yes."
        assert ((await task.trace()).usage.tokens, len(server.requests)) == (45, 3)


# Approvals.


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def cashier(model, refunds):
    cashier = Agent(model, name="cashier", output_type=[str, DeferredToolRequests])

    @cashier.tool_plain(requires_approval=True)
    def refund(euros: int) -> str:
        refunds.append(euros)
        return f"Refunded {euros}."

    return cashier


async def test_a_person_approves_edits_or_denies_each_call_and_no_retry_does(project, cashier, server, refunds):
    server.queue([Call("refund", {"euros": euros}) for euros in (1, 200, 300)])
    support = durable(cashier)
    async with project.open(support) as reach:
        task = await reach.submit(support, "Refund them.")
        shown = {}
        for item in await in_review(reach, 3):
            assert (item.agent, item.code) == ("tool_approval", "approval")
            request = json.loads(bytes((await reach.call(item.message_id)).request.payload))
            assert (request["agent"], request["tool"]) == ("cashier", "refund")
            shown[request["arguments"]["euros"]] = item.message_id, request
        with pytest.raises(Conflict):
            await reach.review.retry(shown[1][0])
        assert await reach.review.retry_all() == []
    assert refunds == []

    async with project.open(support) as reach:
        await reach.review.approve(shown[1][0])
        await reach.review.approve(shown[200][0], payload=shown[200][1] | {"arguments": {"euros": 20}})
        await reach.review.discard(shown[300][0])
        assert await reach.task(task.id).result() == "Refunded 1. Refunded 20. A person has denied this call."
    assert (sorted(refunds), len(server.requests)) == ([1, 20], 2)


async def test_an_approval_does_not_outlast_an_edit_of_the_payload(cashier, server, refunds):
    server.respond = lambda request: "Done." if request.results else Call("refund", {"euros": 5})
    async with Sandbox(support := durable(cashier)) as reach:
        task = await reach.submit(support, "Refund Ann.")
        await reach.review.approve((await in_review(reach))[0].message_id)
        await until_state(task, "completed")
        await reach.review.rollback(task.id, payload="Refund Bob.")
        [item] = await in_review(reach)
    assert (item.code, refunds) == ("approval", [5])


async def test_a_function_of_ones_own_is_served_together_with_tool_approval(cashier, server, refunds):
    server.respond = lambda request: "Done." if request.results else Call("refund", {"euros": 5})

    @agent
    async def desk(ctx: Context) -> str:
        return (await cashier.run("Refund.", capabilities=[ReachDurability()])).output

    async with Sandbox(desk) as reach:
        with pytest.raises(CallFailed, match="must also serve tool_approval"):
            await reach.run(desk)
    async with Sandbox(desk, tool_approval) as reach:
        task = await reach.submit(desk)
        await reach.review.approve((await in_review(reach))[0].message_id)
        assert (await task.result(), refunds) == ("Done.", [5])
