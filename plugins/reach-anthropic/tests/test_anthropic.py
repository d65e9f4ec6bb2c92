from typing import Any

import pytest
from pydantic import BaseModel, Field, TypeAdapter
from reach_anthropic import AnthropicAdapter

from reach_core import (
    ContextTooLong,
    ModelAccessDenied,
    ModelError,
    ModelThrottled,
    ModelUnavailable,
    Usage,
)
from tests.support.model_server import ModelServer, Reply


class Score(BaseModel):
    points: int = Field(ge=1)


class Name(BaseModel):
    name: str


SCORE, NAME = Score.model_json_schema(), Name.model_json_schema()


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture
async def adapter(server, request):
    settings = server.settings("anthropic", base_url=f"{server.url}/v1/", **getattr(request, "param", {}))
    adapter = AnthropicAdapter(AnthropicAdapter.Settings(**settings))
    yield adapter
    await adapter.close()


@pytest.mark.parametrize("adapter", [{"max_output_tokens": 64_000}], indirect=True)
async def test_a_request_has_no_temperature_and_may_have_a_large_limit(adapter, server):
    response = await adapter.complete("Be brief.", "Go.", temperature=0.7)
    (request,) = server.requests
    assert (request.path, request.system, request.user) == ("/v1/messages", "Be brief.", "Go.")
    assert request.headers["anthropic-version"]
    assert response.sent == {"model": "scripted", "max_tokens": 64_000}
    assert request.body.keys() == {*response.sent, "messages", "system"}


async def test_thinking_is_skipped_and_all_three_input_counts_are_added(adapter, server):
    content = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    usage = {"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300, "output_tokens": 7}
    server.queue(Reply(body={"content": content, "stop_reason": "end_turn", "usage": usage}))
    response = await adapter.complete("", "Go.")
    assert (response.text, response.usage) == ("ab", Usage(input_tokens=321, output_tokens=7, cached_tokens=20))


@pytest.mark.parametrize(
    ("reason", "meaning"),
    [
        ("stop_sequence", "stop"),
        ("model_context_window_exceeded", "length"),
        *((reason, "other") for reason in ("schema_enforcement_failed", "pause_turn", "tool_use")),
    ],
)
async def test_stop_reasons(adapter, server, reason, meaning):
    server.queue(Reply(finish=reason))
    assert (await adapter.complete("", "Go.")).finish_reason == meaning


@pytest.mark.parametrize("adapter", [{"extra_body": {"output_config": {"effort": "low"}}}], indirect=True)
async def test_a_schema_is_cut_to_the_apis_subset_and_joins_the_users_output_config(adapter, server):
    response = await adapter.complete("", "Go.", SCORE)
    (request,) = server.requests
    assert "minimum" not in request.schema["properties"]["points"]
    assert (request.body["output_config"]["effort"], response.sent["response_format"]) == ("low", "json_schema")


@pytest.mark.parametrize("kind", [dict[str, int], list[dict], tuple[int, str], Any])
async def test_a_schema_that_the_api_would_empty_is_left_to_the_prompt(adapter, server, kind):
    await adapter.complete("", "Go.", {"type": "object", "properties": {"value": TypeAdapter(kind).json_schema()}})
    assert server.requests[0].schema is None


async def test_a_server_without_native_schemas_is_asked_once(adapter, server):
    server.queue(Reply("output_config: Extra inputs are not permitted", status=400))
    for schema in SCORE, NAME:
        assert "response_format" not in (await adapter.complete("", "Go.", schema)).sent
    assert [bool(request.schema) for request in server.requests] == [True, False, False]


async def test_one_refused_schema_does_not_cost_the_others_theirs(adapter, server):
    server.queue(Reply("output_config.format.schema: recursion is not supported", status=400))
    for schema in SCORE, NAME, SCORE:
        await adapter.complete("", "Go.", schema)
    assert [bool(request.schema) for request in server.requests] == [True, False, True, False]


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (429, {"details": {"error_code": "enforced_spend_limit_reached"}}, ModelAccessDenied),
        (429, {"details": {"error_code": "contract_spend_limit_reached"}}, ModelAccessDenied),
        (400, {"message": "Your credit balance is too low to access the API."}, ModelAccessDenied),
        (429, {"type": "rate_limit_error"}, ModelThrottled),
        (529, {"type": "overloaded_error"}, ModelUnavailable),
        (400, {"message": "prompt is too long"}, ContextTooLong),
    ],
)
async def test_the_providers_codes_are_understood(adapter, server, status, error, kind):
    server.queue(Reply("No.", status=status, error=error))
    with pytest.raises(ModelError) as caught:
        await adapter.complete("", "Go.", SCORE)
    assert (type(caught.value), len(server.requests)) == (kind, 1)
