"""Scripts built on LangChain and the OpenAI Agents SDK. The tox environment `frameworks` runs this file."""

import sys

import httpx
import openai
import pytest

from reach_core import agent
from tests.support.model_server import Call

# The frameworks keep their HTTP clients for the life of the process.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")

LANGCHAIN = """
from {package} import {kind}

model = {kind}(model="scripted", base_url="{url}", api_key="{key}")

def whole(text):
    return model.invoke(text).text

def streamed(text):
    return "".join(chunk.text for chunk in model.stream(text))

async def awaited(text):
    return "".join([chunk.text async for chunk in model.astream(text)])

def batch(text):
    return [reply.text for reply in model.batch([text] * 6, return_exceptions=True)]
"""
AGENTS_SDK = """
from agents import Agent, OpenAIResponsesModel, Runner, function_tool
from openai import AsyncOpenAI

@function_tool
def weather(city: str) -> str:
    return "raining"

model = OpenAIResponsesModel("scripted", AsyncOpenAI(base_url="{url}", api_key="{key}"))
forecaster = Agent(name="forecaster", instructions="Be brief.", model=model, tools=[weather])

def blocking(text):
    return Runner.run_sync(forecaster, text).final_output

async def awaited(text):
    return (await Runner.run(forecaster, text)).final_output

async def streamed(text):
    result = Runner.run_streamed(forecaster, text)
    async for _ in result.stream_events():
        pass
    return result.final_output
"""
COMMAND = """
from langchain_openai import ChatOpenAI

print(ChatOpenAI(model="scripted").invoke(input()).text, end="")
"""


@pytest.fixture(autouse=True)
def _no_telemetry(monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")


@pytest.fixture
def script(sqlite_project, run, key):
    def run_function(source, function, model, cap=None, **names):
        sqlite_project.write("script.py", source.format(url=model["base_url"], key=key, **names))
        options = {"function": f"script.py:{function}", **({"max_tokens_per_task": cap} if cap else {})}
        return run("ask", "hello", gateway={"ask": options}, models={"default": model})

    return run_function


@pytest.fixture(params=["openai", "anthropic"])
def langchain(request, script, table):
    kind = {"openai": "ChatOpenAI", "anthropic": "ChatAnthropic"}[request.param]
    names = {"package": f"langchain_{request.param}", "kind": kind}
    return lambda function, cap=None: script(LANGCHAIN, function, table(request.param), cap, **names)


@pytest.mark.parametrize("function", ["whole", "streamed", "awaited"])
async def test_langchain_is_in_the_trace(langchain, function):
    done = await langchain(function)
    assert (done.result, done.tokens, done.call.usage.cost) == ("You said hello", (10, 5), 0.02)
    assert [(each.user_prompt, each.text) for each in done.attempts] == [("hello", "You said hello")]


async def test_a_cap_stops_a_langchain_batch(langchain, server):
    assert (await langchain("batch", cap=20)).review.startswith("budget")
    assert len(server.requests) == 2


@pytest.mark.parametrize("function", ["blocking", "awaited", "streamed"])
async def test_the_agents_sdk_is_in_the_trace(script, server, table, function):
    server.respond = lambda r: f"It is {r.results[0]}" if r.results else Call("weather", {"city": "Oslo"})
    done = await script(AGENTS_SDK, function, table())
    assert (done.result, done.tokens) == ("It is raining", (20, 10))
    assert [each.text for each in done.attempts] == ['weather({"city": "Oslo"})', "It is raining"]


@pytest.mark.parametrize("function", ["awaited", "streamed"])
async def test_a_cap_stops_the_agents_sdks_loop(script, server, table, function):
    server.respond = lambda request: Call("weather", {"city": "Oslo"})
    assert (await script(AGENTS_SDK, function, table(), cap=40)).review.startswith("budget")
    assert len(server.requests) == 3


async def test_langchain_as_a_command(sqlite_project, table, run):
    sqlite_project.write("script.py", COMMAND)
    command = {"command": [sys.executable, "script.py"], "model": "default"}
    done = await run("ask", "hello", gateway={"ask": command}, models={"default": table()})
    assert (done.result, done.tokens) == ("You said hello", (10, 5))


async def test_a_client_of_the_older_http_library_is_captured(server, chat, run):
    @agent
    def ask() -> None:
        with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", http_client=httpx.Client()) as client:
            chat(through=client)
            list(chat(through=client, stream=True))

    assert (await run(ask)).tokens == (20, 10)
