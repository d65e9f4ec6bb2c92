import asyncio
import json
import threading
from collections import Counter
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from reach_core import CallFailed, Context, Failure, agent, pipeline
from tests.support.model_server import Call, ModelServer, Reply
from tests.support.project import until, until_state
from tests.support.redis_server import free_port


class Receiver(ThreadingHTTPServer):
    """An OTLP/HTTP receiver."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.spans, self.resources, self.raw = [], [], b""

    def named(self, name):
        return sorted((span for span in self.spans if span.name == name), key=lambda span: span.start_time_unix_nano)

    def tree(self):
        """Every span's path from the root. Fails on an id that is sent twice, or a parent that is never sent."""
        by_id = {span.span_id: span for span in self.spans}
        assert len(by_id) == len(self.spans)

        def path(span):
            above = f"{path(by_id[span.parent_span_id])} > " if span.parent_span_id else ""
            return above + span.name.removeprefix("invoke_agent ").removeprefix("invoke_")

        return Counter(map(path, self.spans))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.raw += body
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans if self.path == "/v1/traces" else ():
            self.server.resources.append(attributes(batch.resource))
            self.server.spans += [span for scope in batch.scope_spans for span in scope.spans]
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def attributes(holder):
    return {item.key: getattr(item.value, item.value.WhichOneof("value")) for item in holder.attributes}


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


@agent
async def echo(text: str) -> str:
    return text


APP = """
    import pathlib
    from reach_core import Context, agent, pipeline

    @agent(priority="low")
    async def look_up(ctx: Context, question: str) -> str:
        return await ctx.complete("A secret instruction.", question)

    @agent(priority="low")
    async def triage(ctx: Context, question: str):
        if not (mark := pathlib.Path("mark")).exists():
            mark.touch()
            raise RuntimeError(f"cannot read {question}")
        return ctx.handoff(look_up, question)

    @agent
    async def report(ctx: Context, topic: str) -> str:
        return " ".join(await ctx.gather(ctx.call(look_up, topic), ctx.call(triage, topic)))

    @agent
    async def publish(text: str) -> str:
        return text

    daily = pipeline("daily", report, publish)
"""


async def test_a_task_across_processes_is_one_trace_with_the_right_parents(project, receiver, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "50")
    with ModelServer(lambda request: Reply("a secret answer", usage=(30, 7, 10))) as server:
        project.app(APP)
        project.configure(models={"default": server.settings()}, otel={"endpoint": receiver.url})
        project.start("worker", "--lane", "normal")
        project.start("worker", "--lane", "low")
        async with project.open() as reach:
            await (task := await reach.submit("daily", "a secret topic")).result()
        await until(lambda: len(receiver.spans) >= 8)
    assert receiver.tree() == {
        "workflow daily": 1,
        "workflow daily > report": 1,
        "workflow daily > report > triage": 1,
        "workflow daily > report > look_up": 2,
        "workflow daily > report > look_up > chat scripted": 2,
        "workflow daily > publish": 1,
    }
    assert {span.trace_id for span in receiver.spans} == {sha256(task.id.encode()).digest()[:16]}
    assert len({resource["process.pid"] for resource in receiver.resources}) == 2
    [root], [triage] = receiver.named("invoke_workflow daily"), receiver.named("invoke_agent triage")
    [report], [publish] = receiver.named("invoke_agent report"), receiver.named("invoke_agent publish")
    assert [link.span_id for link in publish.links] == [report.span_id]
    assert root.start_time_unix_nano < report.end_time_unix_nano
    assert root.end_time_unix_nano == publish.end_time_unix_nano
    assert attributes(triage)["reach.attempts"] == 2
    assert [attributes(event) for event in triage.events if event.name == "suspended"] == [{"reach.code": "error"}]
    chat = receiver.named("chat scripted")[0]
    assert chat.kind == chat.SPAN_KIND_CLIENT
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "scripted",
        "gen_ai.usage.input_tokens": 30,
        "gen_ai.usage.output_tokens": 7,
        "gen_ai.usage.cache_read.input_tokens": 10,
    }
    assert {name: attributes(chat).get(name) for name in expected} == expected
    assert b"secret" not in receiver.raw


async def test_review_and_rollback_stay_in_the_trace_and_no_span_is_sent_twice(sqlite_project, receiver):
    @agent(retries=0)
    async def picky(text: str) -> str:
        if text == "bad":
            raise RuntimeError
        return text

    @agent
    async def parent(ctx: Context, text: str) -> str:
        return await ctx.call(picky, text)

    chain = pipeline("chain", parent, echo)
    async with sqlite_project.open(chain, picky, otel={"endpoint": f"{receiver.url}/v1/traces"}) as reach:
        task = await reach.submit(chain, "bad")
        call = await until_state(task, "manual_review", "picky")
        await reach.review.retry(call.message_id, payload="good", by="ada")
        assert await task.result() == "good"
        await reach.review.rollback(call.message_id, payload="better", by="ada")
        assert await task.result() == "better"
    assert receiver.tree() == {
        "workflow chain": 2,
        "workflow chain > parent": 2,
        "workflow chain > parent > picky": 2,
        "workflow chain > parent > picky > review picky": 1,
        "workflow chain > echo": 2,
    }
    first, second = receiver.named("invoke_agent picky")
    assert "manual_review" in [event.name for event in first.events]
    assert [link.span_id for link in second.links] == [first.span_id]
    assert attributes(second.events[0]) == {"reach.code": "rollback", "reach.by": "ada"}


@pytest.mark.parametrize("content", [False, True])
async def test_a_conversation_has_a_span_for_each_request_and_each_tool(sqlite_project, receiver, content):
    async def look_up(word: str) -> str:
        await asyncio.sleep(0.01)
        if word == "secret miss":
            raise Failure("a secret reason")
        return "a secret result"

    @agent(approval=True)
    async def refund(note: str) -> str:
        return note

    @agent
    async def desk(ctx: Context, text: str) -> str:
        return await ctx.complete("Help.", text, tools=[look_up, refund], history=await ctx.history())

    with ModelServer() as server:
        first = [Call("look_up", {"word": "secret hit"}), Call("look_up", {"word": "secret miss"})]
        server.queue(first, Call("refund", {"note": "secret note"}), "a secret answer")
        settings = {"otel": {"endpoint": receiver.url, "capture_content": content}}
        async with sqlite_project.open(desk, refund, models={"default": server.settings()}, **settings) as reach:
            task = await reach.submit(desk, "a secret question", session="ann")
            await reach.review.approve((await until_state(task, "manual_review", "refund")).message_id)
            await task.result()
    assert receiver.tree() == {
        "workflow desk": 1,
        "workflow desk > desk": 1,
        "workflow desk > desk > chat scripted": 3,
        "workflow desk > desk > execute_tool look_up": 2,
        "workflow desk > desk > execute_tool refund": 1,
        "workflow desk > desk > refund": 1,
        "workflow desk > desk > refund > review refund": 1,
    }
    assert {attributes(span)["gen_ai.conversation.id"] for span in receiver.spans} == {"ann"}
    hit, miss = sorted(receiver.named("execute_tool look_up"), key=lambda span: span.status.code)
    expected = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "look_up",
        "gen_ai.tool.call.id": "call_0_0",
        "gen_ai.tool.call.arguments": '{"word": "secret hit"}' if content else None,
        "gen_ai.tool.call.result": "a secret result" if content else None,
        "error.type": None,
    }
    assert {name: attributes(hit).get(name) for name in expected} == expected
    assert hit.kind == hit.SPAN_KIND_INTERNAL
    assert hit.end_time_unix_nano - hit.start_time_unix_nano > 5e6
    assert (attributes(miss)["error.type"], "a secret reason" in miss.status.message) == ("tool_error", content)
    [tool], [child] = receiver.named("execute_tool refund"), receiver.named("invoke_agent refund")
    assert [link.span_id for link in tool.links] == [child.span_id]

    chats = [attributes(span) for span in receiver.named("chat scripted")]
    assert {(chat["gen_ai.provider.name"], chat["gen_ai.usage.input_tokens"]) for chat in chats} == {("openai", 10)}
    assert ["gen_ai.input.messages" in chat for chat in chats] == [content, False, False]
    assert ["gen_ai.output.messages" in chat for chat in chats] == [False, False, content]
    assert (b"secret" in receiver.raw) == content


async def test_content_is_sent_once_opted_in_and_failures_are_errors(sqlite_project, receiver):
    @agent
    async def refuse(ctx: Context, text: str) -> None:
        raise Failure(await ctx.complete("Judge.", text))

    with ModelServer(lambda request: Reply("too long", usage=None)) as server:
        server.queue(Reply("down", status=500))
        otel = {"endpoint": receiver.url, "capture_content": True, "service_name": "judges"}
        async with sqlite_project.open(refuse, otel=otel, models={"default": server.settings()}) as reach:
            with pytest.raises(CallFailed):
                await reach.run(refuse, "héllo")
    failed, answered = map(attributes, receiver.named("chat scripted"))
    assert failed["error.type"] == "500" and not {"error.type", "gen_ai.usage.input_tokens"} & answered.keys()
    assert json.loads(answered["gen_ai.input.messages"])[0]["parts"] == [{"type": "text", "content": "héllo"}]
    for [span] in (receiver.named("invoke_agent refuse"), receiver.named("invoke_workflow refuse")):
        assert (span.status.code, span.status.message) == (span.status.STATUS_CODE_ERROR, "too long")
    assert receiver.resources[0]["service.name"] == "judges"


async def test_a_request_names_both_models_its_server_and_its_kind_of_failure(sqlite_project, receiver):
    @agent(retries=9, model_timeout=1)
    async def ask(ctx: Context) -> str:
        return await ctx.complete("Say it.", "a")

    answer = {"model": "scripted-0101", "choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}
    with ModelServer(lambda request: Reply(body=answer)) as server:
        never = threading.Event()
        server.queue(Reply(status=429), Reply(hang_up=True), Reply(until=never), Reply(finish="length"))
        models = {"default": server.settings()}
        async with sqlite_project.open(ask, otel={"endpoint": receiver.url}, models=models) as reach:
            await reach.run(ask)
    spans = [attributes(span) for span in receiver.named("chat scripted")]
    assert [span.get("error.type") for span in spans] == ["429", "connection", "timeout", "length", None]
    assert [span.get("gen_ai.response.model") for span in spans] == [None, None, None, "scripted", "scripted-0101"]
    assert {span["gen_ai.request.model"] for span in spans} == {"scripted"}
    assert {f"http://{span['server.address']}:{span['server.port']}" for span in spans} == {server.url}


async def test_a_task_that_is_rescued_after_it_failed_shows_both_ends(sqlite_project, receiver):
    @agent
    async def picky(text: str) -> str:
        if text == "bad":
            raise Failure("no")
        return text

    async with sqlite_project.open(picky, otel={"endpoint": receiver.url}) as reach:
        await until_state(task := await reach.submit(picky, "bad"), "failed")
        await reach.review.retry(task.id, payload="good", by="ada")
        await task.result()
    first, second = receiver.named("invoke_workflow picky")
    assert [attributes(span)["reach.state"] for span in (first, second)] == ["failed", "completed"]
    assert [link.span_id for link in second.links] == [first.span_id]


@pytest.mark.parametrize("protocol", ["http/json", "grpc"])
async def test_protobuf_is_never_sent_silently_for_another_protocol(
    sqlite_project, receiver, monkeypatch, caplog, protocol
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    async with sqlite_project.open(echo) as reach:
        await reach.run(echo, "a")
    assert f"ask for {protocol}" in caplog.text
    assert receiver.raw == b""  # closing has sent all that there was to send
    caplog.clear()
    async with sqlite_project.open(echo, otel={"endpoint": receiver.url}) as reach:
        await reach.run(echo, "a")
    assert f"ask for {protocol}" in caplog.text
    assert len(receiver.spans) == 2


async def test_the_standard_variables_switch_it_on_and_sample_whole_traces(sqlite_project, receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    monkeypatch.setenv("OTEL_SERVICE_NAME", "mine")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.5")
    async with sqlite_project.open(echo) as reach:
        await asyncio.gather(*(reach.run(echo, "a") for _ in range(60)))
    tree = receiver.tree()
    assert 0 < tree["workflow echo"] == tree["workflow echo > echo"] < 60
    assert receiver.resources[0]["service.name"] == "mine"


async def test_a_receiver_that_is_down_costs_no_task(sqlite_project, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.1")
    async with sqlite_project.open(echo, otel={"endpoint": f"http://127.0.0.1:{free_port()}"}) as reach:
        assert await reach.run(echo, "a") == "a"
    await until(lambda: "Failed to export" in caplog.text)
