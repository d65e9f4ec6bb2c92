"""OpenAI's Responses API. Every request holds the whole conversation, and the provider is asked to store nothing."""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, Literal

from reach_core import ChatRequest, File, Message, ModelResponse, ToolCall
from reach_openai.parts import data_url, output_format, read_call, read_usage

_FINISH_REASONS: dict[str, Literal["stop", "length", "refusal"]] = {
    "completed": "stop",
    "max_output_tokens": "length",
    "content_filter": "refusal",
}
_IN_THE_TOOL_CALL = ("call_id", "name", "arguments")


def write(request: ChatRequest, refused: Set[str]) -> dict[str, Any]:
    """The fields of the body that hold the conversation."""
    items = request.converted(_input, frozenset(refused))
    body: dict[str, Any] = {"input": items, "store": False}
    if request.system_prompt:  # JSON mode looks for the word "json" in the input, and not in `instructions`
        items.insert(0, {"role": "system", "content": request.system_prompt})
    if "encrypted reasoning" not in refused:
        body["include"] = ["reasoning.encrypted_content"]
    if request.tools:  # `strict` is the default here, and would make every optional argument a required one
        body["tools"] = [{"type": "function", "strict": False, **vars(tool)} for tool in request.tools]
    if wanted := output_format(request, refused):
        body["text"] = {"format": wanted}
    return body


def translate(extra_body: Mapping[str, Any]) -> dict[str, Any]:
    """One table serves both APIs, so the fields that Responses has renamed may be given by their older names."""
    fields = dict(extra_body)
    for name in "max_tokens", "max_completion_tokens":
        if name in fields:
            fields["max_output_tokens"] = fields.pop(name)
    for name, group, inner in ("reasoning_effort", "reasoning", "effort"), ("verbosity", "text", "verbosity"):
        if name in fields:
            fields[group] = {inner: fields.pop(name), **fields.get(group, {})}
    return fields


def _input(messages: Sequence[Message], refused: Set[str]) -> Iterator[dict[str, Any]]:
    for message in messages:
        yield from _items(message, refused)


def _items(message: Message, refused: Set[str]) -> Iterator[dict[str, Any]]:
    if message.role == "user":
        yield {"role": "user", "content": _content(message)}
    elif message.role == "tool":
        yield {"type": "function_call_output", "call_id": message.tool_call_id, "output": _content(message)}
    elif (native := message.native.get("responses")) and "reasoning once" not in refused and _fits(native, message):
        calls = iter(message.tool_calls)
        for item in native:
            yield item | _call(next(calls)) if item["type"] == "function_call" else item
    else:
        if message.text:
            yield {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": message.text}]}
        yield from map(_call, message.tool_calls)


def _fits(native: list[dict[str, Any]], message: Message) -> bool:
    """Whether the items can go back. Reasoning is refused without the item that came after it."""
    calls = sum(item["type"] == "function_call" for item in native)
    return calls == len(message.tool_calls) and native[-1]["type"] != "reasoning"


def _call(call: ToolCall) -> dict[str, Any]:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}


def _content(message: Message) -> str | list[dict[str, Any]]:
    if not message.files:
        return message.text
    words = [{"type": "input_text", "text": message.text}] if message.text else []
    return [*map(_file, message.files), *words]


def _file(file: File) -> dict[str, Any]:
    if file.type.startswith("image/"):
        return {"type": "input_image", "image_url": data_url(file), "detail": "auto"}
    return {"type": "input_file", "filename": file.name, "file_data": data_url(file)}


def read(reply: Any, body: dict[str, Any]) -> ModelResponse:
    output, counts = reply["output"], reply.get("usage") or {}
    cached = (counts.get("input_tokens_details") or {}).get("cached_tokens")
    usage = read_usage(counts.get("input_tokens"), counts.get("output_tokens"), cached)
    reason = str((reply.get("incomplete_details") or {}).get("reason") or reply["status"])
    finish: Literal["stop", "length", "refusal", "other"] = _FINISH_REASONS.get(reason, "other")
    limit = body.get("max_output_tokens")
    if finish == "stop" and limit and (usage.output_tokens or 0) >= limit:
        finish = "length"  # llama.cpp calls every reply completed

    messages = [item for item in output if item["type"] == "message"]
    final = [item for item in messages if item.get("phase") == "final_answer"]
    parts = [part for item in final or messages for part in item["content"]]
    refusal = "".join(part["refusal"] for part in parts if part["type"] == "refusal")
    return ModelResponse(
        text=refusal or "".join(part["text"] for part in parts if part["type"] == "output_text"),
        finish_reason="refusal" if refusal else finish,
        model=reply.get("model") or body["model"],
        usage=usage,
        provider_finish_reason=reason,
        tool_calls=[read_call(item.get("call_id"), item) for item in output if item["type"] == "function_call"],
        native=_native(output),
    )


def _native(output: list[dict[str, Any]]) -> dict[str, Any]:
    """The items, if they hold more than the text and the calls. What a `ToolCall` holds is not stored twice."""
    if all(item["type"] in ("message", "function_call") and not item.get("phase") for item in output):
        return {}
    return {"responses": [_without_call(item) if item["type"] == "function_call" else item for item in output]}


def _without_call(item: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in item.items() if name not in _IN_THE_TOOL_CALL}


class ResponsesStream:
    """Takes each item from the event that ends it, since only that has the whole of its `encrypted_content`."""

    def __init__(self) -> None:
        self._items: dict[int, Any] = {}
        self._response: dict[str, Any] | None = None

    def add(self, event: Any) -> str:
        match event["type"]:
            case "response.output_text.delta":
                text: str = event["delta"]
                return text
            case "response.output_item.done":
                self._items[int(event.get("output_index", len(self._items)))] = event["item"]
            case "response.completed" | "response.incomplete" | "response.failed":
                response = event["response"]
                items = dict(enumerate(response.get("output") or ())) | self._items
                output = [items[index] for index in sorted(items)]
                self._response = {"status": event["type"].removeprefix("response.")} | response | {"output": output}
        return ""

    def whole(self) -> dict[str, Any] | None:
        return self._response
