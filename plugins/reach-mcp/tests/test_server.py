"""`reach mcp`, as a real process."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from tests.support.project import Project, until, until_state

DESK = str(Path(__file__).with_name("desk.py"))
OFFERED = ["price", "total", "photo", "label", "wait_for", "deliver", "refund", "complain", "quote"]
TOKEN = "a-token-of-some-length"
TASKS = "io.modelcontextprotocol/tasks"
both_eras = pytest.mark.parametrize("mode", ["auto", "legacy"])


class Desk(Project):
    """A project, and the server that was last started in it."""

    def __init__(self, folder):
        super().__init__(folder, apps=[DESK], pipelines={"quote": ["price"]})

    async def serve(self, *options, token=TOKEN):
        arguments = ("mcp", "--http", "--port=0", *options, "--agent", *OFFERED)
        self.server = self.start(*arguments, env=os.environ | {"REACH_MCP_TOKEN": token})
        self.url = (await until(lambda: re.search(r"http://\S+", self.server.log.read_text())))[0]
        self.token = token

    @asynccontextmanager
    async def client(self, **options):
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {self.token}"}, timeout=30) as http,
            Client(streamable_http_client(self.url, http_client=http), **options) as client,
        ):
            yield client

    async def request(self, method, *, extensions=(TASKS,), **params):
        """The SDK has no client for tasks. Each request here is a connection of its own."""
        meta = {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {
                "extensions": {e: {} for e in extensions},
                "elicitation": {},
            },
        }
        headers = {
            "Authorization": f"Bearer {self.token}",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": "2026-07-28",
            "Mcp-Method": method,
            "Mcp-Name": params.get("name") or params["taskId"],
        }
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}}
        async with httpx2.AsyncClient(verify=False) as http:  # it is plain HTTP, and certificates are slow to load
            reply = (await http.post(self.url, json=body, headers=headers)).json()
        return reply.get("result") or reply["error"]

    async def until_task(self, handle, condition):
        async def reached():
            task = await self.request("tasks/get", taskId=handle)
            return condition in (task["status"], *task["statusMessage"].split()) and task

        return await until(reached)


@pytest.fixture(scope="module")
def shared_desk(tmp_path_factory):
    with Desk(tmp_path_factory.mktemp("desk")) as desk:
        asyncio.run(desk.serve("--ask-caller"))
        yield desk


@pytest.fixture
async def desk(shared_desk):
    """One server with `--ask-caller` for many tests, which leave it no unfinished task."""
    async with shared_desk.open() as shared_desk.reach:
        yield shared_desk
        for status in await shared_desk.reach.tasks():
            await shared_desk.reach.task(status.task_id).cancel()


@pytest.fixture
def own_desk(tmp_path):
    with Desk(tmp_path) as desk:
        yield desk


async def unfinished_task(reach):
    async def found():
        return next((status for status in await reach.tasks() if not status.ended_at), None)

    return reach.task((await until(found)).task_id)


def answering(*replies):
    """An elicitation callback that keeps what it was asked in `asked`."""
    left = list(replies)

    async def answer(ctx, params):
        answer.asked.append(params)
        content = left.pop(0)
        return types.ElicitResult(action="accept" if content else "decline", content=content)

    answer.asked = []
    return answer


@both_eras
async def test_only_the_named_agents_are_tools(desk, mode):
    async with desk.client(mode=mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert list(tools) == OFFERED
        assert (tools["price"].description, tools["price"].input_schema["required"]) == (
            "What an order costs.",
            ["item"],
        )
        assert tools["quote"].input_schema == tools["price"].input_schema
        assert tools["total"].input_schema["properties"]["orders"]["items"] == {"$ref": "#/$defs/Order"}
        assert "Order" in tools["total"].input_schema["$defs"]
        with pytest.raises(MCPError, match="no tool"):
            await client.call_tool("total.secret")

        assert (await client.call_tool("quote", {"item": "tea", "count": 2})).structured_content == {"cents": 500}
        text, image = (await client.call_tool("photo")).content
        assert (text.text, image.data, image.mime_type) == ("The front", "+/+/", "image/png")
        assert (await client.call_tool("label")).structured_content["content"] == "test"


@pytest.mark.parametrize(
    ("tool", "arguments", "problem"),
    [
        ("price", {"item": "tea", "count": 0}, "at least one item"),
        ("price", {"count": 1}, "item: Field required"),
        ("total", {}, "needs the argument 'orders'"),
        ("total", {"order": []}, "no argument 'order'"),
    ],
)
async def test_a_failure_or_bad_arguments_are_the_tools_error(desk, tool, arguments, problem):
    result = await desk.request("tools/call", extensions=(), name=tool, arguments=arguments)
    assert result["isError"]
    assert problem in result["content"][0]["text"]


@both_eras
async def test_what_an_agent_emits_is_progress(desk, mode):
    seen = []

    async def note(*progress):
        seen.append(progress)

    async with desk.client(mode=mode) as client:
        result = await client.call_tool(
            "total", {"orders": [{"item": "tea"}, {"item": "cake"}]}, progress_callback=note
        )
        await until(lambda: (2, 2, "cake") in seen)
    assert result.structured_content == {"result": 500}
    assert [each for each in seen if not each[2].startswith("Task")] == [(1, 2, "tea"), (2, 2, "cake")]


@both_eras
async def test_a_silent_task_reports_its_state_until_it_is_cancelled(desk, mode):
    messages = asyncio.Queue()

    async def note(progress, total, message):
        messages.put_nowait(message)

    async with desk.client(mode=mode) as client:
        request = asyncio.create_task(client.call_tool("wait_for", {"file": "never"}, progress_callback=note))
        task = await unfinished_task(desk.reach)
        assert (await messages.get()).startswith(f"Task {task.id} is ")
        request.cancel()
        assert (await until_state(task, "cancelled")).reason == "cancelled by the MCP caller"


async def test_http_needs_the_token_and_a_local_host(desk):
    right = {"Authorization": f"Bearer {TOKEN}"}
    async with httpx2.AsyncClient() as http:
        for headers, status in [
            ({}, 401),
            ({"Authorization": f"Bearer {TOKEN}x"}, 401),
            (right | {"Origin": "https://example.com"}, 403),
            (right | {"Host": "example.com"}, 421),
        ]:
            assert (await http.post(desk.url, json={}, headers=headers)).status_code == status
    assert desk.url.startswith("http://127.0.0.1:")
    assert "REACH_MCP_TOKEN" in desk.run("mcp", "--http", "--agent", "price", check=2).stderr


@both_eras
async def test_the_caller_is_asked_until_its_answer_fits(desk, mode):
    answer = answering({"day": "Friday", "floor": 3}, {"answer": "1, 2"}, {"answer": "[1, 2]"}, None)
    async with desk.client(mode=mode, elicitation_callback=answer) as client:
        assert (await client.call_tool("deliver")).content[0].text == "Friday, floor 3, boxes [1, 2]"
        declined = await client.call_tool("deliver")
    assert answer.asked[0].requested_schema["properties"]["day"]["enum"] == ["Monday", "Friday"]
    assert answer.asked[2].message == "Which boxes?\n\n(the answer is not JSON)"
    assert (declined.is_error, "discarded by the MCP caller" in declined.content[0].text) == (True, True)


@both_eras
async def test_an_approval_never_goes_to_the_caller(desk, mode):
    answer = answering({"answer": "It was cold"})
    async with desk.client(mode=mode, elicitation_callback=answer) as client:
        request = asyncio.create_task(client.call_tool("complain"))
        task = await unfinished_task(desk.reach)
        await until_state(task, "completed", "@person")
        refund = await until_state(task, "manual_review", "refund")
        await desk.reach.review.approve(refund.message_id)
        assert (await request).structured_content == {"result": ["refunded 250", "It was cold"]}
    assert [each.message for each in answer.asked] == ["What went wrong?"]


async def test_a_tasks_caller_answers_questions_and_cannot_approve(desk):
    handle = (await desk.request("tools/call", name="complain"))["taskId"]
    [question] = (await desk.until_task(handle, "input_required"))["inputRequests"]
    task = await unfinished_task(desk.reach)
    refund = await until_state(task, "manual_review", "refund")

    def update(content):
        replies = {id: {"action": "accept", "content": content} for id in (refund.message_id, question)}
        return desk.request("tasks/update", taskId=handle, inputResponses=replies)

    assert (await update({"answer": 7}))["code"] == types.INVALID_PARAMS
    assert (await update({"answer": "It was cold"}))["resultType"] == "complete"
    assert [item.code for item in await desk.reach.review.list()] == ["approval"]
    assert (await desk.request("tasks/get", taskId=handle))["status"] == "working"

    await desk.request("tasks/cancel", taskId=handle)
    await desk.until_task(handle, "cancelled")


async def test_a_denial_is_a_tasks_error(desk):
    handle = (await desk.request("tools/call", name="refund", arguments={"cents": 1}))["taskId"]
    task = await unfinished_task(desk.reach)
    await until_state(task, "manual_review")
    await desk.reach.review.discard(task.id)
    assert (await desk.until_task(handle, "completed"))["result"]["isError"]


async def test_a_caller_reaches_only_the_tasks_that_it_has_handles_for(desk):
    handle = (await desk.request("tools/call", name="wait_for", arguments={"file": "never"}))["taskId"]
    own = await unfinished_task(desk.reach)
    other = await desk.reach.submit("wait_for", "never", key="nightly")
    for name in (own.id, other.id, "wait_for:nightly", f"wait_for:{(await own.status()).key}", f"{handle}0"):
        for method in ("tasks/get", "tasks/update", "tasks/cancel"):
            assert (await desk.request(method, taskId=name))["code"] == types.INVALID_PARAMS
    refusal = await desk.request("tasks/get", extensions=(), taskId=handle)
    assert refusal["code"] == types.MISSING_REQUIRED_CLIENT_CAPABILITY
    assert (await other.status()).state == "dispatched"  # nor does the server run it


async def test_a_task_outlives_the_server_and_belongs_to_its_token(own_desk):
    desk = own_desk
    await desk.serve()
    created = await desk.request("tools/call", name="wait_for", arguments={"file": "ready"})
    assert (created["resultType"], created["status"]) == ("task", "working")
    desk.server.send_signal(signal.SIGTERM)
    assert desk.server.wait(30) == 0

    await desk.serve(token=f"another-{TOKEN}")
    assert (await desk.request("tasks/get", taskId=created["taskId"]))["code"] == types.INVALID_PARAMS
    await desk.serve()
    desk.write("ready", "")
    assert (await desk.until_task(created["taskId"], "completed"))["result"]["content"][0]["text"] == "there"


async def test_over_stdio_questions_stay_with_the_operators(own_desk):
    answer = answering()
    arguments = ["-m", "reach_core", "mcp", "--agent", "deliver"]
    command = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    transport = stdio_client(command, sys.__stderr__)
    async with own_desk.open() as reach, Client(transport, elicitation_callback=answer) as client:
        request = asyncio.create_task(client.call_tool("deliver"))
        for result in ({"day": "Monday", "floor": 1}, [3]):
            [question] = await until(reach.review.list)
            await reach.review.complete(question.message_id, result)
        assert (await request).content[0].text == "Monday, floor 1, boxes [3]"
    assert answer.asked == []


@pytest.mark.parametrize(("version", "ending"), [("2024-11-05", "end of input"), ("2025-06-18", "signal")])
async def test_an_old_client_over_stdio(own_desk, version, ending):
    own_desk.configure(worker={"drain": 0.1})
    server = own_desk.start("mcp", "--agent", "price", "--agent", "wait_for", stdin=subprocess.PIPE)

    def send(method, params, **id):
        print(json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **id}), file=server.stdin, flush=True)
        return json.loads(server.stdout.readline())["result"] if id else None

    hello = {"protocolVersion": version, "capabilities": {}, "clientInfo": {"name": "old", "version": "1"}}
    assert send("initialize", hello, id=1)["protocolVersion"] == version
    send("notifications/initialized", {})
    result = send("tools/call", {"name": "price", "arguments": {"item": "tea"}}, id=2)
    assert result["content"] == [{"type": "text", "text": '{"cents": 250}'}]

    # A request that is under way at the end takes its task with it.
    waiting = {"name": "wait_for", "arguments": {"file": "never"}}
    print(json.dumps({"jsonrpc": "2.0", "id": 3, "method": "tools/call", "params": waiting}), file=server.stdin)
    server.stdin.flush()
    async with own_desk.open() as reach:
        task = await unfinished_task(reach)
        if ending == "signal":
            server.send_signal(signal.SIGTERM)
        else:
            server.stdin.close()
            server.stdin = None  # or `communicate` would flush it
        assert server.wait(30) == 0
        assert (await task.status()).state == "cancelled"
    assert "Traceback" not in server.log.read_text()
