"""A command with `model = "X"`, through the endpoint on loopback."""

import asyncio
import json
import sys
import time

import anthropic
import httpx2
import openai
import pytest
from reach_gateway.loops import background_loop

from tests.support.model_server import Reply
from tests.support.project import until

# Knows no SDK, as a program in another language would not.
SCRIPT = """
import json, os, sys, urllib.request

for _ in range(int(sys.stdin.read())):
    body = json.dumps({"model": "scripted", "messages": [{"role": "user", "content": "hello"}]}).encode()
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
    try:
        request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
        print(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])
    except Exception:
        open("went-on", "w").close()
"""
# Stays until it is told to end, so that the test can be its client.
LINGERING = """
import json, os, time

with open("environment.part", "w") as file:
    json.dump(dict(os.environ), file)
os.rename("environment.part", "environment.json")
while not os.path.exists("end"):
    time.sleep(0.01)
"""
MESSAGES = [{"role": "user", "content": "hello"}]


@pytest.fixture
def configure(sqlite_project, table, key, monkeypatch):
    monkeypatch.setenv("MY_KEY", key)
    monkeypatch.setenv("A_COPY", f"Bearer {key}")

    def write(source, adapter="openai", **options):
        sqlite_project.write("script.py", source)
        command = {"command": [sys.executable, "-S", "script.py"], "model": "mine", **options}
        sqlite_project.configure(gateway={"ask": command}, models={"mine": table(adapter, api_key_env="MY_KEY")})

    return write


@pytest.fixture
async def lingering(sqlite_project, configure, outcome):
    """Starts the command. Gives its variables, and a function that ends it and gives the outcome."""
    opened = []

    async def start(adapter="openai"):
        configure(LINGERING, adapter)
        opened.append(reach := await sqlite_project.open("ask").__aenter__())
        task, file = await reach.submit("ask"), sqlite_project.folder / "environment.json"
        await until(file.exists)

        async def end():
            sqlite_project.write("end", "")
            return await outcome(reach, task)

        return json.loads(file.read_text()), end

    yield start
    sqlite_project.write("end", "")
    for reach in opened:
        await reach.__aexit__()


async def test_a_commands_requests_go_out_with_the_real_key_and_are_in_the_trace(configure, server, key, run, stored):
    configure(SCRIPT)
    done = await run("ask", 2)
    assert done.result.splitlines() == ["You said hello"] * 2
    assert (done.tokens, done.call.usage.cost) == ((20, 10), 0.04)
    assert [(each.model, each.user_prompt, each.text) for each in done.attempts] == [
        ("mine", "hello", "You said hello")
    ] * 2
    assert {request.headers["authorization"] for request in server.requests} == {f"Bearer {key}"}
    assert key.encode() not in stored()


async def test_a_cap_stops_a_command_before_it_can_go_on_without_its_answer(sqlite_project, configure, server, run):
    def slow_to_kill(request):
        """Commands are killed from a loop of their own, which may lag behind the worker's."""
        if len(server.requests) == 3:
            background_loop("reach-commands").call_soon_threadsafe(time.sleep, 0.3)
        return "ok"

    server.respond = slow_to_kill
    configure(SCRIPT, max_tokens_per_task=40)
    assert (await run("ask", 9)).review.startswith("budget")
    assert len(server.requests) == 3
    assert not (sqlite_project.folder / "went-on").exists()


async def test_the_openai_sdk_streams_through_the_endpoint_and_never_sees_the_key(lingering, server, key):
    variables, end = await lingering()
    assert key not in json.dumps(variables)
    assert variables["MY_KEY"] == variables["OPENAI_API_KEY"]
    async with openai.AsyncOpenAI(base_url=variables["OPENAI_BASE_URL"], api_key=variables["MY_KEY"]) as client:
        stream = await client.chat.completions.create(model="scripted", messages=MESSAGES, stream=True)
        assert "".join([event.choices[0].delta.content or "" async for event in stream]) == "You said hello"
        assert (await client.responses.create(model="scripted", input=MESSAGES)).output_text == "You said hello"
        server.queue(Reply(f"bad key {key}", status=401))
        with pytest.raises(openai.AuthenticationError, match=r"bad key \[key\]"):
            await client.responses.create(model="scripted", input=MESSAGES)
    assert (await end()).tokens == (20, 10)


async def test_the_anthropic_sdk_streams_through_the_endpoint(lingering, server, key):
    variables, end = await lingering("anthropic")
    url, token = variables["ANTHROPIC_BASE_URL"], variables["ANTHROPIC_API_KEY"]
    async with (
        anthropic.AsyncAnthropic(base_url=url, api_key=token) as client,
        client.messages.stream(model="scripted", max_tokens=9, messages=MESSAGES) as stream,
    ):
        assert await stream.get_final_text() == "You said hello"
    assert (await end()).tokens == (10, 5)
    [request] = server.requests
    assert (request.path, request.headers["x-api-key"]) == ("/v1/messages", key)


async def test_the_token_is_good_only_for_model_requests_and_only_during_its_call(lingering, server):
    variables, end = await lingering()
    body, token = {"model": "scripted", "messages": MESSAGES}, variables["OPENAI_API_KEY"]
    async with httpx2.AsyncClient(base_url=variables["OPENAI_BASE_URL"], trust_env=False) as client:

        async def status(path, token=token, body=body):
            return (await client.post(path, json=body, headers={"authorization": f"Bearer {token}"})).status_code

        assert await status("/chat/completions", token="another") == 401
        assert await status("/files") == await status("/messages") == 404
        assert await status("/chat/completions", body=["no object"]) == 400
        assert server.requests == []
        assert await status("/chat/completions") == 200
        await end()
        with pytest.raises(httpx2.ConnectError):
            await status("/chat/completions")


async def test_a_request_whose_command_hangs_up_is_given_up(lingering, server):
    variables, end = await lingering()
    server.queue(Reply(delay=60))
    async with openai.AsyncOpenAI(base_url=variables["OPENAI_BASE_URL"], api_key=variables["MY_KEY"]) as client:
        first = asyncio.create_task(
            client.responses.create(model="scripted", input=[{"role": "user", "content": "first"}])
        )
        await until(lambda: server.requests)
        first.cancel()
        await client.responses.create(model="scripted", input=[{"role": "user", "content": "second"}])
    assert [(each.user_prompt, each.error_type) for each in (await end()).attempts] == [
        ("first", "cancelled"),
        ("second", None),
    ]


async def test_a_command_without_a_model_keeps_the_workers_variables(configure, key, run):
    configure("")
    command = {"command": [sys.executable, "-S", "-c", "import os; print(os.environ['MY_KEY'], end='')"]}
    assert (await run("show", gateway={"show": command}, defaults={"model": "mine"})).result == key


@pytest.mark.parametrize(
    ("settings", "advice"),
    [({"plugins": {"disabled": ["capture"]}}, "needs the plugin reach-capture"), ({"models": {}}, "no model 'mine'")],
)
async def test_a_command_does_not_start_without_its_model(sqlite_project, configure, run, settings, advice):
    configure("open('started', 'w')")
    assert advice in (await run("ask", **settings)).review
    assert not (sqlite_project.folder / "started").exists()
