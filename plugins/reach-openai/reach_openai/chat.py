"""Chat completions, as OpenAI and the servers that imitate it speak them."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from itertools import groupby
from typing import Any, Literal

from reach_core import ChatRequest, File, Message, ModelResponse, Usage
from reach_openai.ollama import refuse_truncated
from reach_openai.parts import data_url, output_format, read_call, read_usage

LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")
_FINISH_REASONS: dict[str, Literal["stop", "length", "refusal"]] = {
    **dict.fromkeys(("stop", "eos", "eos_token", "stop_sequence", "end_turn", "complete", ""), "stop"),
    "max_tokens": "length",
    "model_length": "length",
    "length": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "refusal",
    "sensitive": "refusal",
}
_CALLS_TOOLS = ("tool_calls", "tool_call", "function_call", "tool_use")
_SENT_BACK = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def write(request: ChatRequest, refused: Set[str]) -> dict[str, Any]:
    """The fields of the body that hold the conversation."""
    if request.system_prompt and "system role" in refused:
        request = _without_system_role(request)
    opening = [{"role": "system", "content": request.system_prompt}] if request.system_prompt else []
    body: dict[str, Any] = {"messages": [*opening, *request.converted(_messages, frozenset(refused))]}
    if "two turns in a row" in refused:
        body["messages"] = list(_alternating(body["messages"]))
    if request.tools:
        body["tools"] = [{"type": "function", "function": vars(tool)} for tool in request.tools]
    if wanted := output_format(request, refused):
        mode = wanted.pop("type")
        body["response_format"] = {"type": mode, mode: wanted} if wanted else {"type": mode}
    if "thinking" in refused:
        body["enable_thinking"] = False
    if request.on_delta and "stream_options" not in refused:
        body["stream_options"] = {"include_usage": True}
    return body


def _without_system_role(request: ChatRequest) -> ChatRequest:
    first, *rest = request.messages
    first = first.model_copy(update={"text": f"{request.system_prompt}\n\n{first.text}"})
    return replace(request, system_prompt="", messages=[first, *rest])


def _messages(messages: Sequence[Message], refused: Set[str]) -> Iterator[dict[str, Any]]:
    for role, run in groupby(messages, lambda message: message.role):
        files: list[File] = []
        for message in run:
            if role == "assistant":
                yield _assistant(message, refused)
            elif role == "user":
                yield _user(message.text, message.files)
            else:
                text = message.text
                if message.files:
                    files += message.files
                    text += f"\n(Attached below: {', '.join(file.name for file in message.files)})"
                yield {"role": "tool", "tool_call_id": message.tool_call_id, "content": text}
        if files:  # a result holds only text, and nothing may come between the results of one reply
            yield _user("The tools returned these files.", files)


def _alternating(messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Fill the place of each reply that is missing, as after a turn that was cancelled."""
    previous = ""
    for message in messages:
        if message["role"] == "user" and previous in ("user", "tool"):
            yield {"role": "assistant", "content": "(No reply.)"}
        yield message
        previous = message["role"]


def _user(text: str, files: Sequence[File]) -> dict[str, Any]:
    if not files:
        return {"role": "user", "content": text}
    words = [{"type": "text", "text": text}] if text else []
    return {"role": "user", "content": [*map(_file, files), *words]}


def _file(file: File) -> dict[str, Any]:
    if file.type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": data_url(file)}}
    return {"type": "file", "file": {"filename": file.name, "file_data": data_url(file)}}


def _assistant(message: Message, refused: Set[str]) -> dict[str, Any]:
    written: dict[str, Any] = {"role": "assistant", "content": message.text}
    calls: list[dict[str, Any]] = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in message.tool_calls
    ]
    if calls:
        written["content"], written["tool_calls"] = message.text or None, calls
    if (native := message.native.get("chat")) and "reasoning once" not in refused:
        written |= native["message"]
        for call, fields in zip(calls, native["calls"], strict=False):
            call |= fields
    if "missing reasoning" in refused:
        written.setdefault("reasoning_content", "")
    if calls and "missing signature" in refused:
        calls[0].setdefault("extra_content", _NO_SIGNATURE)  # Gemini signs only the first call of a reply
    return written


def read(reply: Any, body: dict[str, Any]) -> ModelResponse:
    choice = reply["choices"][0]
    if choice.get("error"):
        raise LookupError("the choice holds an error instead of a reply")
    usage, reason = _usage(reply.get("usage") or {}), str(choice.get("finish_reason") or "")
    calls = (choice.get("message") or {}).get("tool_calls") or []
    finish = finish_of(reason, has_calls=bool(calls))
    limit = body.get("max_tokens") or body.get("max_completion_tokens")
    if not reason and limit and (usage.output_tokens or 0) >= limit:
        finish = "length"  # the server gives no reason, but the reply has used all its tokens
    message = choice["message"] if finish == "stop" else choice.get("message") or {}  # a blocked reply has none
    if reply.get("system_fingerprint") == "fp_ollama":
        refuse_truncated((text_of(sent["content"]) for sent in body["messages"]), usage)
    refusal = message.get("refusal")
    return ModelResponse(
        text=refusal or text_of(message.get("content")),
        finish_reason="refusal" if refusal else finish,
        model=reply.get("model") or body["model"],
        usage=usage,
        provider_finish_reason=reason,
        tool_calls=[read_call(call.get("id"), call["function"]) for call in calls],
        native=_native(message, calls),
    )


def finish_of(reason: str, *, has_calls: bool) -> Literal["stop", "length", "refusal", "other"]:
    word = reason.partition(":")[0].lower()  # Gemini adds details after a colon
    return "stop" if has_calls and word in _CALLS_TOOLS else _FINISH_REASONS.get(word, "other")


def text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content or () if part["type"] == "text")


def _native(message: dict[str, Any], calls: list[dict[str, Any]]) -> dict[str, Any]:
    of_message, *of_calls = (
        {name: part[name] for name in _SENT_BACK if part.get(name) is not None} for part in (message, *calls)
    )
    return {"chat": {"message": of_message, "calls": of_calls}} if of_message or any(of_calls) else {}


def _usage(usage: dict[str, Any]) -> Usage:
    read, written = usage.get("prompt_tokens"), usage.get("completion_tokens")
    if isinstance(read, int) and isinstance(total := usage.get("total_tokens"), int):
        # Gemini's thinking is only in the total.
        written = max(written if isinstance(written, int) else 0, total - read)
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", usage.get("prompt_cache_hit_tokens"))
    return read_usage(read, written, cached)
