"""What both adapters have in common, through their real SDKs. Each provider's own traps are tested in its plugin."""

import asyncio
import logging
import os
import subprocess
import sys
import threading
import time
from email.utils import formatdate

import pytest
from pydantic import ValidationError
from reach_anthropic import AnthropicAdapter
from reach_openai import OpenAICompatAdapter

from reach_core import (
    ContextTooLong,
    HTTPAdapter,
    ModelAccessDenied,
    ModelAdapter,
    ModelError,
    ModelRejected,
    ModelThrottled,
    ModelUnavailable,
    Usage,
)
from reach_core.builtin.models.http import refusals
from reach_core.builtin.models.http.proxies import proxy_for
from reach_core.testing import AdapterContract
from tests.support.model_server import Call, ModelServer, Reply

KEY = AdapterContract.KEY
SCHEMA = {"type": "object", "properties": {"score": {"type": "integer"}}, "required": ["score"]}


@pytest.fixture(params=[OpenAICompatAdapter, AnthropicAdapter], ids=lambda kind: kind.name)
def kind(request):
    return request.param


@pytest.fixture
async def make(kind, server):
    made = []

    def make(**settings):
        made.append(kind(kind.Settings(**server.settings(kind.name) | settings)))
        return made[-1]

    yield make
    for adapter in made:
        await adapter.close()


@pytest.fixture
def adapter(make, monkeypatch):
    monkeypatch.setenv("MY_KEY", f"{KEY}\n")
    return make(api_key_env="MY_KEY")


class Provider:
    def __init__(self, server):
        self.server = server

    def always(self, reply):
        self.server.respond = lambda request: reply

    def answer(self, text, finish, usage):
        self.always(Reply(text, finish=finish, usage=usage))

    def call(self, calls, finish):
        self.always(Reply(calls=[Call(*call) for call in calls], finish=finish))

    def fail(self, status, message, headers):
        self.always(Reply(message, status=status, headers=headers))

    def garble(self, body):
        self.always(Reply(body=body))

    def stall(self):
        self.always(Reply(until=threading.Event()))

    def received(self):
        return [request.body for request in self.server.requests]


class TestContract(AdapterContract):
    @pytest.fixture
    def provider(self, server):
        return Provider(server)


class TestContractOverResponses(TestContract):
    @pytest.fixture
    def kind(self):
        return OpenAICompatAdapter

    @pytest.fixture
    def adapter(self, make, monkeypatch):
        monkeypatch.setenv("MY_KEY", KEY)
        return make(api_key_env="MY_KEY", api="responses")


class OnlyComplete(ModelAdapter):
    name = "simple"

    def __init__(self, inner):
        super().__init__(inner.settings)
        self.inner = inner

    async def complete(self, system_prompt, user_prompt, response_format=None, temperature=0.2):
        return await self.inner.complete(system_prompt, user_prompt, response_format, temperature)


class OnlyWrite(OpenAICompatAdapter):
    write_chat = HTTPAdapter.write_chat

    def write(self, system, user, schema, temperature, refused):
        return {"model": "m", "messages": [{"role": "system", "content": system}, {"role": "user", "content": user}]}


@pytest.mark.parametrize("kind", [OnlyWrite])
@pytest.mark.parametrize("wrap", [OnlyComplete, lambda adapter: adapter], ids=["complete", "write"])
async def test_an_adapter_for_lone_prompts_meets_the_contract_and_refuses_tools(adapter, server, wrap):
    contract, simple, provider = AdapterContract(), wrap(adapter), Provider(server)
    await contract.test_a_file_is_sent_or_refused_but_never_dropped(simple, provider)
    with pytest.raises(pytest.skip.Exception):
        await contract.test_tools_are_called_and_their_results_go_back(simple, provider, streamed=False)
    await contract.test_prompts_go_out_and_the_answer_comes_back(simple, provider)
    await contract.test_structured_text_is_left_for_the_engine(simple, provider)
    await contract.test_deltas_add_up_to_the_answer(simple, provider)


async def test_the_named_key_is_sent_and_never_logged(adapter, server, caplog):
    caplog.set_level(logging.DEBUG)
    server.queue(Reply(f"{'x' * 390} {KEY}", status=401))
    with pytest.raises(ModelAccessDenied) as caught:
        await adapter.complete("", "Go.")
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert caplog.text
    assert KEY[:6] not in f"{caplog.text}{caught.value}"


async def test_nothing_from_the_sdks_variables_goes_to_another_host(make, kind, server, monkeypatch):
    for name in "API_KEY", "ADMIN_KEY", "AUTH_TOKEN", "ORG_ID", "PROJECT_ID":
        monkeypatch.setenv(f"{kind.variable_prefix}_{name}", "private")
    monkeypatch.setenv(f"{kind.variable_prefix}_CUSTOM_HEADERS", "Authorization: private\nX-Gateway: private")
    await make().complete("", "Go.")
    assert "private" not in str(server.requests[0])


async def test_the_sdks_key_goes_to_the_sdks_base_url_alone(make, kind, server, monkeypatch):
    monkeypatch.setenv(f"{kind.variable_prefix}_BASE_URL", server.settings(kind.name)["base_url"])
    monkeypatch.setenv(f"{kind.variable_prefix}_API_KEY", KEY)
    monkeypatch.setenv("OTHER_KEY", "another")
    await make(base_url=None).complete("", "Go.")
    with ModelServer() as other:
        await make(**other.settings(kind.name)).complete("", "Go.")
    with pytest.raises(ModelAccessDenied, match="set base_url"):
        await make(base_url=None, api_key_env="OTHER_KEY").complete("", "Go.")
    assert [request.headers["authorization"] for request in server.requests] == [f"Bearer {KEY}"]
    assert KEY not in str(other.requests)


async def test_a_redirect_is_not_followed(adapter, server):
    with ModelServer() as other:
        server.queue(Reply(status=307, headers={"Location": other.url}))
        with pytest.raises(ModelAccessDenied, match="base_url"):
            await adapter.complete("", "Go.")
    assert not other.requests


@pytest.mark.parametrize("value", ["", "two\nlines", "ключ"])
async def test_a_missing_or_broken_key_names_its_variable(make, server, monkeypatch, value):
    monkeypatch.setenv("MY_KEY", value)
    with pytest.raises(ModelAccessDenied, match="MY_KEY"):
        await make(api_key_env="MY_KEY").complete("", "Go.")
    assert not server.requests


async def test_the_provider_itself_needs_its_usual_key(make, kind, server, monkeypatch):
    monkeypatch.setattr(kind, "default_url", server.url)
    with pytest.raises(ModelAccessDenied, match=f"{kind.name.upper()}_API_KEY"):
        await make(base_url=None).complete("", "Go.")


async def test_a_server_that_wants_a_key_points_to_the_setting(make, server):
    server.queue(Reply(status=401))
    with pytest.raises(ModelAccessDenied, match="api_key_env"):
        await make().complete("", "Go.")


async def test_a_placeholder_key_does_not_censor_answers(make, server, monkeypatch):
    monkeypatch.setenv("MY_KEY", "ollama")
    server.queue("Run ollama.")
    assert (await make(api_key_env="MY_KEY").complete("", "Go.")).text == "Run ollama."


@pytest.mark.parametrize(
    "settings",
    [
        {"api_key_env": KEY},
        {"api_key_env": "gsk_" + "a1B2" * 8},
        {"base_url": "localhost:8000"},
        {"base_url": f"http://me:{KEY}@localhost"},
    ],
)
def test_a_key_in_the_wrong_place_is_refused_without_showing_it(kind, settings):
    with pytest.raises(ValidationError) as caught:
        kind.Settings(adapter=kind.name, model="m", **settings)
    assert KEY not in str(caught.value)


async def test_a_lost_connection_is_worth_another_try(make, kind, server):
    server.queue(Reply(hang_up=True))
    with pytest.raises(ModelUnavailable, match="no reply"):
        await make().complete("", "Go.")
    with ModelServer() as gone:
        pass
    with pytest.raises(ModelUnavailable, match="no reply"):
        await make(**gone.settings(kind.name)).complete("", "Go.")


async def test_blank_lines_before_the_body_are_skipped(adapter, server):
    server.queue(Reply("late", drip=0.1))
    assert (await adapter.complete("", "Go.")).text == "late"


async def test_an_error_inside_a_200_is_an_error(adapter, server):
    server.queue(Reply(body={"error": {"message": "Overloaded"}}), Reply(body={"error": "Insufficient Balance"}))
    with pytest.raises(ModelUnavailable, match="Overloaded"):
        await adapter.complete("", "Go.")
    with pytest.raises(ModelAccessDenied):
        await adapter.complete("", "Go.")


async def test_odd_replies_are_made_safe(adapter, server):
    server.queue(Reply("half \ud83d", finish=f"odd\n{KEY}", usage=(0, 0)))
    response = await adapter.complete("", "Go.")
    assert (response.text, response.finish_reason, response.usage) == ("half ?", "other", Usage.unknown())
    assert response.provider_finish_reason == "odd [key]"


async def test_a_models_name_is_made_safe_too(adapter, server):
    server.respond = lambda request: Reply(body=request.wire.whole(Reply()) | {"model": "half \ud83d"})
    assert (await adapter.complete("", "Go.")).model == "half ?"


def error(message="No.", **fields):
    return {"error": {"message": message, **fields}}


def base_resp(code, message):
    return {"choices": None, "base_resp": {"status_code": code, "status_msg": message}}


@pytest.mark.parametrize(
    ("status", "body", "expected", "shown"),
    [
        (400, error("You have reached your specified API usage limits"), ModelAccessDenied, "400: You have"),
        (400, error(details={"error_code": "organization_on_hold"}), ModelAccessDenied, "400: .*on_hold"),
        (400, error("The supported API model names are a and b"), ModelAccessDenied, "400: The supported"),
        (400, [error("API key not valid.", code=400)], ModelAccessDenied, "400: API key"),
        (400, {"detail": [{"msg": "Too long", "loc": ["body"]}]}, ModelRejected, "400: Too long"),
        (200, error(code=402), ModelAccessDenied, "402: No."),
        (200, error(code="400"), ModelRejected, "400: No."),
        (200, error(code=429, metadata={"raw": "Slow down"}), ModelThrottled, "429: .*Slow down"),
        (200, error(code=502, metadata={"raw": "Insufficient Balance"}), ModelAccessDenied, "502: .*Balance"),
        (200, error(type="authentication_error"), ModelAccessDenied, "401: No."),
        (200, {"choices": [{"message": {"content": "Once"}, **error(code=502)}]}, ModelUnavailable, "502: No."),
        (403, error(code=403, metadata={"reasons": ["violence"]}), ModelRejected, "403: .*violence"),
        (500, error("the request exceeds the available context size"), ContextTooLong, "500: the request"),
        (400, error("Your input exceeds the context window of this model"), ContextTooLong, "400: Your"),
        (400, error("The input token count (9) exceeds the maximum (8)"), ContextTooLong, "400: The input"),
        (500, error("Context size has been exceeded."), ModelUnavailable, "500: Context"),
        (500, error("image input is not supported - hint: add a mmproj"), ModelRejected, "500: image"),
        (400, error(type="overloaded_error"), ModelUnavailable, "400: No."),
        *((status, error(), ModelUnavailable, f"{status}: No.") for status in (424, 425, 498, 499)),
        (429, error("Use a valid API key with a paid plan for more"), ModelThrottled, "429: Use"),
        (400, error("'Why invalid api key?' was flagged", code="invalid_prompt"), ModelRejected, "400: 'Why"),
        (403, error(code="content_policy_violation"), ModelRejected, "403: No."),
        (200, {"error": "Unexpected endpoint or method."}, ModelAccessDenied, "200: Unexpected"),
        (200, base_resp(1008, "insufficient balance"), ModelAccessDenied, "402: insufficient"),
        (200, base_resp(1002, "rate limit"), ModelThrottled, "429: rate limit"),
        (200, base_resp(2013, "invalid params"), ModelRejected, "400: invalid"),
        (200, base_resp(2013, "context window exceeds limit"), ContextTooLong, "400: context"),
        (200, base_resp(1000, "unknown error"), ModelUnavailable, "200: unknown"),
    ],
)
async def test_an_error_is_sorted_by_its_meaning(adapter, server, status, body, expected, shown):
    server.queue(Reply(status=status, body=body))
    with pytest.raises(ModelError, match=f"answered {shown}") as caught:
        await adapter.complete("", "Go.")
    assert type(caught.value) is expected


async def test_a_server_that_answers_only_without_a_schema_is_sent_none_for_a_while(adapter, server, monkeypatch):
    server.respond = lambda request: "" if request.schema else "{}"
    responses = [await adapter.complete("Reply in JSON.", "Go.", SCHEMA) for _ in range(4)]
    assert [(response.text, response.usage.tokens) for response in responses] == [("{}", 30)] * 3 + [("{}", 15)]

    server.respond = lambda request: "{}"
    monkeypatch.setattr(refusals, "monotonic", lambda: time.monotonic() + 601)
    assert "response_format" in (await adapter.complete("Reply in JSON.", "Go.", SCHEMA)).sent


@pytest.mark.parametrize(("second", "tokens"), [("", 30), ("{}", 30), (Reply(status=503), 15)])
async def test_an_empty_reply_that_is_not_the_schemas_fault_teaches_nothing(adapter, server, second, tokens):
    server.queue("", second)
    assert (await adapter.complete("Reply in JSON.", "Go.", SCHEMA)).usage.tokens == tokens
    assert "response_format" in (await adapter.complete("Reply in JSON.", "Go.", SCHEMA)).sent


@pytest.fixture
def proxies(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)

    def set_proxies(proxy, no_proxy=""):
        monkeypatch.setenv("ALL_PROXY", proxy)
        monkeypatch.setenv("NO_PROXY", no_proxy)

    return set_proxies


@pytest.mark.parametrize("scheme", ["socks", "socks4", "socks5"])
async def test_a_proxy_that_is_not_needed_is_no_obstacle(adapter, server, proxies, scheme):
    proxies(server.url.replace("http", scheme), "localhost, 127.0.0.0/8")
    assert (await adapter.complete("", "Go.")).text == "ok"


async def test_a_request_goes_through_the_proxy(adapter, server, proxies):
    with ModelServer(lambda request: "from the proxy") as proxy:
        proxies(proxy.url)
        assert (await adapter.complete("", "Go.")).text == "from the proxy"
    assert proxy.requests[0].path.startswith(server.url)


async def test_an_unknown_kind_of_proxy_is_for_a_person_to_mend(adapter, server, proxies):
    proxies(server.url.replace("http://", "socks4://me:secret@"))
    with pytest.raises(ModelAccessDenied, match="ALL_PROXY") as caught:
        await adapter.complete("", "Go.")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("no_proxy", "is_direct"),
    [
        *((entry, True) for entry in ("*", "example.org", ".example.org", "*.Example.org", "api.example.org:8000")),
        *((entry, False) for entry in ("", "ample.org", "api.example.org:9000", "10.0.0.0/8")),
    ],
)
def test_no_proxy_is_read_in_every_spelling(proxies, no_proxy, is_direct):
    proxies("socks://proxy.example:1080", no_proxy)
    assert proxy_for("http://api.example.org:8000/v1") == (None if is_direct else "socks5://proxy.example:1080")


async def test_retry_after_is_read_in_every_spelling(adapter, server):
    waits = []
    date = formatdate(time.time() + 1000, usegmt=True)
    for headers in {"retry-after-ms": "1500", "Retry-After": "9"}, {"Retry-After": date}, {"Retry-After": "nan"}:
        server.queue(Reply(status=429, headers=headers))
        with pytest.raises(ModelUnavailable) as caught:
            await adapter.complete("", "Go.")
        waits.append(caught.value.retry_after)
    assert waits == [1.5, pytest.approx(950, abs=50), None]


@pytest.mark.parametrize(
    ("status", "advice", "error"), [(400, "true", ModelUnavailable), (500, "false", ModelRejected)]
)
async def test_the_servers_advice_on_retrying_is_taken(adapter, server, status, advice, error):
    server.queue(Reply(status=status, headers={"x-should-retry": advice}))
    with pytest.raises(error):
        await adapter.complete("", "Go.")


async def test_native_schemas_can_be_turned_off(make, server):
    await make().complete("Reply in JSON.", "Go.", SCHEMA)
    response = await make(native_schema=False).complete("Reply in JSON.", "Go.", SCHEMA)
    assert server.requests[0].schema == SCHEMA | {"additionalProperties": False}
    assert not {"response_format", "output_config"} & {*server.requests[1].body, *response.sent}


async def test_extras_are_sent_and_traced_by_name(make, server):
    response = await make(extra_body={"thinking": {"type": "disabled"}}).complete("", "Go.")
    assert server.requests[0].body["thinking"] == {"type": "disabled"}
    assert response.sent["extra_body"] == ["thinking"]


async def test_more_requests_than_the_sdks_pool_holds_are_in_flight_together(adapter, server):
    everyone = asyncio.Event()

    async def respond(request):
        if server.active == 1100:
            everyone.set()
        await everyone.wait()
        return request.user

    server.respond = respond
    responses = await asyncio.gather(*(adapter.complete("", str(n)) for n in range(1100)))
    assert [response.text for response in responses] == [str(n) for n in range(1100)]


def test_the_sdks_are_imported_only_when_a_model_is_asked():
    script = """
import sys, reach_openai.plugin, reach_anthropic.plugin
assert "pydantic" not in sys.modules
reach_openai.plugin.reach_adapters(), reach_anthropic.plugin.reach_adapters()
assert not {"openai", "anthropic", "httpx2"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
