from typing import Any

import jsonschema
import pytest
from pydantic import BaseModel, Field, TypeAdapter
from reach_openai import OpenAICompatAdapter

from reach_core import (
    ChatRequest,
    ContextTooLong,
    Message,
    ModelAccessDenied,
    ModelError,
    ModelRejected,
    ModelThrottled,
    Usage,
)
from tests.support.model_server import ModelServer, Reply


class Part(BaseModel):
    default: int = 0


class Order(BaseModel):
    part: Part = Field(description="What is ordered")
    note: str | None = None


ORDER, PART = Order.model_json_schema(), Part.model_json_schema()
SYSTEM = "Reply in JSON."


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture
async def adapter(server):
    adapter = OpenAICompatAdapter(OpenAICompatAdapter.Settings(**server.settings(base_url=f"{server.url}/api/paas/v4")))
    yield adapter
    await adapter.close()


def refuse(server, when, message, status=400, **error):
    server.respond = lambda request: Reply(message, status=status, error=error) if when(request.body) else "ok"


def mode(body):
    return body.get("response_format", {}).get("type")


def choice(message, **more):
    return Reply(body={"choices": [{"message": message, "finish_reason": "stop"}], **more})


async def test_a_plain_request_holds_only_what_every_server_takes(adapter, server):
    response = await adapter.complete("Be brief.", "Go.", temperature=0.7)
    (request,) = server.requests
    assert request.path == "/api/paas/v4/chat/completions"
    assert (request.system, request.user) == ("Be brief.", "Go.")
    assert response.sent == {"model": "scripted", "temperature": 0.7, "max_tokens": 8192}
    assert request.body.keys() == {*response.sent, "messages"}


def test_openai_itself_is_given_the_newer_limit_field():
    settings = OpenAICompatAdapter.Settings(adapter="openai", model="m", base_url=OpenAICompatAdapter.default_url)
    request = ChatRequest(system_prompt="", messages=[Message(role="user", text="Go.")])
    body = OpenAICompatAdapter(settings).write_chat(request, set())
    assert (body["max_completion_tokens"], body.get("max_tokens")) == (8192, None)


async def test_a_schema_is_made_strict(adapter, server):
    await adapter.complete(SYSTEM, "Go.", ORDER)
    wanted = server.requests[0].body["response_format"]["json_schema"]
    schema = wanted["schema"]
    assert wanted["strict"]
    assert (schema["required"], schema["additionalProperties"]) == (["part", "note"], False)
    assert schema["properties"]["part"] == {"$ref": "#/$defs/Part"}
    assert schema["$defs"]["Part"]["properties"] == {"default": {"title": "Default", "type": "integer"}}
    jsonschema.validate({"part": {"default": 1}, "note": None}, schema)


@pytest.mark.parametrize("kind", [dict[str, int], dict, tuple[int, str], Any])
async def test_a_schema_that_strict_cannot_express_is_sent_as_it_is(adapter, server, kind):
    schema = {"type": "object", "properties": {"value": TypeAdapter(kind).json_schema()}}
    await adapter.complete(SYSTEM, "Go.", schema)
    assert server.requests[0].body["response_format"]["json_schema"] == {
        "name": "output",
        "schema": schema,
        "strict": False,
    }


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "This response_format type is unavailable now"),
        (422, "Failed to deserialize the JSON body: response_format: unknown variant `json_schema`"),
        (500, "json_schema is not implemented"),
    ],
)
async def test_a_refused_json_schema_steps_down_once_for_every_type(adapter, server, status, message):
    refuse(server, lambda body: mode(body) == "json_schema", message, status)
    responses = [await adapter.complete(SYSTEM, "Go.", schema) for schema in (ORDER, PART)]
    assert [mode(request.body) for request in server.requests] == ["json_schema", "json_object", "json_object"]
    assert [response.sent["response_format"] for response in responses] == ["json_object"] * 2


async def test_an_unexplained_error_is_blamed_on_the_schema_only_when_it_keeps_coming(adapter, server):
    refuse(server, lambda body: mode(body) == "json_schema", "API 调用参数有误，请检查文档。")
    for _ in range(4):
        await adapter.complete(SYSTEM, "Go.", ORDER)
    assert [mode(request.body) for request in server.requests] == ["json_schema", "json_object"] * 3 + ["json_object"]


async def test_stray_errors_cost_later_requests_nothing(adapter, server):
    for _ in range(4):
        server.queue(Reply("upstream hiccup", status=400))
        await adapter.complete(SYSTEM, "Go.", ORDER)
        assert (await adapter.complete(SYSTEM, "Go.", ORDER)).sent["response_format"] == "json_schema"


async def test_a_server_without_json_modes_is_asked_in_the_prompt_alone(adapter, server):
    refuse(server, mode, "response_format is not supported")
    for _ in range(2):
        assert "response_format" not in (await adapter.complete(SYSTEM, "Go.", ORDER)).sent
    assert [mode(request.body) for request in server.requests] == ["json_schema", "json_object", None, None]


async def test_one_refused_schema_does_not_cost_the_others_theirs(adapter, server):
    refuse(server, lambda body: "Order" in str(body), "Invalid schema for response_format 'output'")
    responses = [await adapter.complete(SYSTEM, "Go.", schema) for schema in (ORDER, PART, ORDER)]
    assert [response.sent["response_format"] for response in responses] == ["json_object", "json_schema", "json_object"]
    assert len(server.requests) == 4


async def test_a_request_that_is_refused_in_every_form_teaches_nothing(adapter, server):
    refuse(server, lambda body: "bad" in str(body), "No.")
    with pytest.raises(ModelRejected):
        await adapter.complete(SYSTEM, "bad", ORDER)
    assert (await adapter.complete(SYSTEM, "good", ORDER)).sent["response_format"] == "json_schema"


async def test_a_reasoning_model_gets_no_temperature_and_the_newer_limit(adapter, server):
    def respond(request):
        if "max_tokens" in request.body:
            return Reply("'max_tokens' is not supported with this model. Use 'max_completion_tokens'.", status=400)
        if "temperature" in request.body:
            return Reply("Only the default (1) value is supported.", status=400, error={"param": "temperature"})
        return "ok"

    server.respond = respond
    for temperature in 0.2, 0.7:
        response = await adapter.complete(SYSTEM, "Go.", ORDER, temperature)
        assert response.sent == {"model": "scripted", "max_completion_tokens": 8192, "response_format": "json_schema"}
    assert len(server.requests) == 4


async def test_a_temperature_out_of_range_does_not_cost_other_agents_theirs(adapter, server):
    refuse(server, lambda body: body.get("temperature", 0) > 1, "temperature must be between 0 and 1")
    assert "temperature" not in (await adapter.complete("", "Go.", temperature=1.5)).sent
    assert (await adapter.complete("", "Go.", temperature=0.1)).sent["temperature"] == 0.1


@pytest.mark.parametrize(
    ("message", "requests"),
    [
        ("max_tokens is too large: 8192. This model supports at most 4096 completion tokens", 3),
        ("This model's maximum context length is 4096 tokens. You requested 8212 (8192 in the completion)", 3),
        ("This model's maximum context length is 32768 tokens. You requested 38192 (8192 in the completion)", 4),
        ("The input and max_tokens together exceed the context window", 4),
    ],
)
async def test_a_limit_above_the_servers_own_is_left_out(adapter, server, message, requests):
    refuse(server, lambda body: "max_tokens" in body, message)
    for _ in range(2):
        assert (await adapter.complete("", "Go.")).sent == {"model": "scripted", "temperature": 0.2}
    assert len(server.requests) == requests


async def test_qwen_is_told_not_to_think_when_it_demands_that(adapter, server):
    message = "Json mode response is not supported when enable_thinking is true"
    refuse(server, lambda body: body.get("enable_thinking", True), message)
    sent = (await adapter.complete(SYSTEM, "Go.", ORDER)).sent
    assert (sent["enable_thinking"], sent["response_format"]) == (False, "json_schema")


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (429, {"type": "insufficient_quota", "code": "insufficient_quota"}, ModelAccessDenied),
        (429, {"type": "insufficient_quota", "code": "credit_balance_exhausted"}, ModelAccessDenied),
        (429, {"code": "organization_spend_limit_exceeded"}, ModelAccessDenied),
        (429, {"code": "project_spend_limit_exceeded"}, ModelAccessDenied),
        (429, {"code": "organization_usage_limit_exceeded"}, ModelAccessDenied),
        (429, {"code": "rate_limit_exceeded"}, ModelThrottled),
        (429, {"code": "rate_limit_exceeded", "message": "Request too large for m"}, ModelRejected),
        (400, {"code": "context_length_exceeded"}, ContextTooLong),
        (402, {"message": "Insufficient Balance"}, ModelAccessDenied),
        (400, {"message": "Model Not Exist"}, ModelAccessDenied),
        *((429, {"code": code}, ModelAccessDenied) for code in (1113, "1113", "1308", "1309", "1310")),
        *((429, {"code": code}, ModelThrottled) for code in ("1302", "1305")),
        (400, {"code": "1301"}, ModelRejected),
        (400, {"code": "Arrearage"}, ModelAccessDenied),
        (429, {"code": "insufficient_quota", "message": "Allocated quota exceeded"}, ModelThrottled),
        (429, {"code": "insufficient_quota", "message": "See help.aliyun.com/model-studio"}, ModelThrottled),
    ],
)
async def test_each_providers_codes_are_understood(adapter, server, status, error, kind):
    server.queue(Reply("No.", status=status, error=error))
    with pytest.raises(ModelError) as caught:
        await adapter.complete(SYSTEM, "Go.", ORDER)
    assert (type(caught.value), len(server.requests)) == (kind, 1)


@pytest.mark.parametrize(
    ("finish", "meaning"),
    [
        ("sensitive", "refusal"),
        ("model_context_window_exceeded", "length"),
        *((finish, "other") for finish in ("network_error", "abort", "tool_calls")),
    ],
)
async def test_a_reply_that_did_not_finish_says_why(adapter, server, finish, meaning):
    server.queue(Reply(finish=finish))
    assert (await adapter.complete("", "Go.")).finish_reason == meaning


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ({"content": None, "refusal": "I won't."}, ("I won't.", "refusal")),
        ({"content": None, "reasoning_content": "Hm."}, ("", "stop")),
        ({"content": "Yes.", "reasoning": "Hm."}, ("Yes.", "stop")),
        ({"content": [{"type": "thinking"}, {"type": "text", "text": "Yes."}]}, ("Yes.", "stop")),
    ],
)
async def test_reasoning_and_refusals_are_not_answers(adapter, server, message, expected):
    server.queue(choice(message))
    response = await adapter.complete("", "Go.")
    assert (response.text, response.finish_reason) == expected


async def test_deepseeks_cache_count_is_read(adapter, server):
    usage = {"prompt_tokens": 9, "completion_tokens": 2, "prompt_cache_hit_tokens": 4, "prompt_tokens_details": None}
    server.queue(choice({"content": "ok"}, usage=usage))
    assert (await adapter.complete("", "Go.")).usage == Usage(input_tokens=9, output_tokens=2, cached_tokens=4)


async def test_an_answer_to_a_prompt_that_ollama_cut_short_is_refused(adapter, server):
    usage = {"prompt_tokens": 4096, "completion_tokens": 2}
    server.respond = lambda request: choice({"content": "ok"}, usage=usage, system_fingerprint="fp_ollama")
    assert (await adapter.complete("", "word " * 3000)).text == "ok"
    with pytest.raises(ContextTooLong, match="OLLAMA_CONTEXT_LENGTH"):
        await adapter.complete("", "word " * 9000)


async def test_ollamas_cut_is_seen_in_text_without_spaces(adapter, server):
    usage = {"prompt_tokens": 2048, "completion_tokens": 2}
    server.respond = lambda request: choice({"content": "ok"}, usage=usage, system_fingerprint="fp_ollama")
    assert (await adapter.complete("", "设备巡检记录" * 600)).text == "ok"
    with pytest.raises(ContextTooLong, match="OLLAMA_CONTEXT_LENGTH"):
        await adapter.complete("", "设备巡检记录" * 1100)


@pytest.mark.parametrize("finish", ["eos", "eos_token", "", None])
async def test_other_words_for_a_whole_reply(adapter, server, finish):
    server.queue(Reply(finish=finish))
    assert (await adapter.complete("", "Go.")).finish_reason == "stop"


async def test_a_reply_at_the_limit_without_a_reason_is_cut_off(adapter, server):
    server.queue(Reply(finish=None, usage=(10, 8192)))
    assert (await adapter.complete("", "Go.")).finish_reason == "length"


async def test_running_out_of_tokens_does_not_lift_the_limit(adapter, server):
    server.queue(Reply("Could not finish the message because max_tokens or model output limit was reached.", 400))
    assert (await adapter.complete("", "Go.")).finish_reason == "length"
    assert (await adapter.complete("", "Go.")).sent["max_tokens"] == 8192


async def test_geminis_blocked_reply_and_its_thinking_are_read(adapter, server):
    usage = {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 111}
    server.queue(Reply(body={"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}], "usage": usage}))
    response = await adapter.complete("", "Go.")
    assert (response.finish_reason, response.usage) == ("refusal", Usage(input_tokens=9, output_tokens=102))


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "System role not supported"),
        (400, "Developer instruction is not enabled for models/gemma"),
        (500, "Conversation roles must alternate user/assistant/user/assistant"),
    ],
)
async def test_a_refused_system_prompt_joins_the_users(adapter, server, status, message):
    refuse(server, lambda body: body["messages"][0]["role"] == "system", message, status)
    for _ in range(2):
        assert (await adapter.complete(SYSTEM, "Go.", ORDER)).sent["response_format"] == "json_schema"
    assert [request.user for request in server.requests] == ["Go.", f"{SYSTEM}\n\nGo.", f"{SYSTEM}\n\nGo."]
