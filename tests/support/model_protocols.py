"""How the scripted server reads a request and writes a reply, in each of the three protocols.

`events` gives a streamed reply as (piece, event) pairs, where the piece is the text that the event carries, if any.
"""

import base64
import json
from dataclasses import dataclass, field
from typing import Any

SIGNATURE = "signed"
"""What the server attaches to its reasoning, and expects back."""


@dataclass
class Call:
    """A tool call. Arguments that are a string are sent as they are, so they can be malformed."""

    name: str
    arguments: Any = field(default_factory=dict)
    id: str | None = field(default=None, compare=False)

    @property
    def json(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass
class Said:
    """A message of a request, whatever its protocol. A file is its media type and its bytes."""

    role: str
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    files: list[tuple[str, bytes]] = field(default_factory=list)
    call_id: str = field(default="", compare=False)


class Chat:
    name = "openai"

    def messages(self, body):
        for message in body["messages"]:
            said = _said(message["role"], message.get("content"), message.get("tool_call_id", ""))
            for call in message.get("tool_calls", ()):
                said.calls.append(Call(call["function"]["name"], json.loads(call["function"]["arguments"]), call["id"]))
            yield said

    def tools(self, body):
        return {tool["function"]["name"]: tool["function"] for tool in body.get("tools", ())}

    def schema(self, body):
        return body.get("response_format", {}).get("json_schema", {}).get("schema")

    def whole(self, reply):
        message = {"role": "assistant", "content": reply.words}
        if reply.reasoning:
            message["reasoning_content"] = reply.reasoning
        if reply.calls:
            message["tool_calls"] = [self._call(call, call.json) for call in reply.calls]
        choice = {"index": 0, "message": message, "finish_reason": self._finish(reply)}
        return {"object": "chat.completion", "choices": [choice], "usage": self._usage(reply.usage)}

    def events(self, reply, body):
        def chunk(delta, finish=None):
            return {"model": body["model"], "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

        yield "", chunk({"role": "assistant"})
        for half in _halves(reply.reasoning):
            yield "", chunk({"reasoning_content": half})
        for piece in reply.streamed_pieces:
            yield piece, chunk({"content": piece})
        for index, call in enumerate(reply.calls):
            yield "", chunk({"tool_calls": [{"index": index, **self._call(call, "")}]})
            for half in _halves(call.json):
                yield "", chunk({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
        yield "", chunk({}, self._finish(reply))
        if body.get("stream_options", {}).get("include_usage"):
            yield "", {"choices": [], "usage": self._usage(reply.usage)}
        yield "", b"data: [DONE]\n\n"

    def _call(self, call, arguments):
        return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}

    def _finish(self, reply):
        words = {"refusal": "content_filter", "stop": "tool_calls" if reply.calls else "stop"}
        return words.get(reply.finish, reply.finish)

    def _usage(self, usage):
        return usage and {
            "prompt_tokens": usage[0],
            "completion_tokens": usage[1],
            "total_tokens": usage[0] + usage[1],
            "prompt_tokens_details": {"cached_tokens": usage[2]} if usage[2:] else None,
        }


class Responses:
    name = "responses"

    def messages(self, body):
        messages = []
        for item in body["input"]:
            if item.get("type") == "function_call_output":
                messages.append(_said("tool", item["output"], item["call_id"]))
            elif item.get("type") == "function_call":
                if messages[-1].role != "assistant":
                    messages.append(Said("assistant"))
                messages[-1].calls.append(Call(item["name"], json.loads(item["arguments"]), item["call_id"]))
            elif "role" in item:
                messages.append(_said(item["role"], item["content"]))
        return messages

    def tools(self, body):
        return {tool["name"]: tool for tool in body.get("tools", ())}

    def schema(self, body):
        return body.get("text", {}).get("format", {}).get("schema")

    def whole(self, reply):
        output = []
        if reply.reasoning:
            summary = [{"type": "summary_text", "text": reply.reasoning}]
            output.append({"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": SIGNATURE})
        if reply.words:
            content = [{"type": "output_text", "text": reply.words, "annotations": []}]
            output.append({"type": "message", "id": "msg_1", "role": "assistant", "content": content})
        for call in reply.calls:
            item = {"type": "function_call", "id": f"fc_{call.id}", "call_id": call.id}
            output.append(item | {"name": call.name, "arguments": call.json})
        usage = reply.usage and {
            "input_tokens": reply.usage[0],
            "output_tokens": reply.usage[1],
            "input_tokens_details": {"cached_tokens": reply.usage[2]} if reply.usage[2:] else None,
        }
        if reply.finish == "stop":
            return {"status": "completed", "output": output, "usage": usage}
        reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(reply.finish, reply.finish)
        return {"status": "incomplete", "incomplete_details": {"reason": reason}, "output": output, "usage": usage}

    def events(self, reply, body):
        response = {"model": body["model"], **self.whole(reply)}
        yield "", {"type": "response.created", "response": {"status": "in_progress", "output": [], "error": None}}
        for index, item in enumerate(response["output"]):
            yield "", {"type": "response.output_item.added", "output_index": index, "item": {"type": item["type"]}}
            for piece in reply.streamed_pieces if item["type"] == "message" else ():
                yield piece, {"type": "response.output_text.delta", "output_index": index, "delta": piece}
            for half in _halves(item.get("arguments", "")):
                yield "", {"type": "response.function_call_arguments.delta", "output_index": index, "delta": half}
            yield "", {"type": "response.output_item.done", "output_index": index, "item": item}
        yield "", {"type": f"response.{response['status']}", "response": response}


class Anthropic:
    name = "anthropic"

    def messages(self, body):
        if "system" in body:
            yield _said("system", body["system"])
        for message in body["messages"]:
            content = message["content"]
            if isinstance(content, str):
                yield Said(message["role"], content)
                continue
            results = [block for block in content if block["type"] == "tool_result"]
            yield from (_said("tool", block.get("content"), block["tool_use_id"]) for block in results)
            if len(results) < len(content):
                said = _said(message["role"], content)
                uses = (block for block in content if block["type"] == "tool_use")
                said.calls = [Call(block["name"], block["input"], block["id"]) for block in uses]
                yield said

    def tools(self, body):
        return {tool["name"]: tool | {"parameters": tool["input_schema"]} for tool in body.get("tools", ())}

    def schema(self, body):
        return body.get("output_config", {}).get("format", {}).get("schema")

    def whole(self, reply):
        content = [{"type": "thinking", "thinking": reply.reasoning, "signature": SIGNATURE}] if reply.reasoning else []
        if reply.words or not reply.calls:
            content.append({"type": "text", "text": reply.words})
        content += [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in reply.calls
        ]
        return {"type": "message", "content": content, "stop_reason": self._finish(reply), "usage": self._usage(reply)}

    def events(self, reply, body):
        blocks = []
        if reply.reasoning:
            deltas = [{"type": "thinking_delta", "thinking": half} for half in _halves(reply.reasoning)]
            deltas.append({"type": "signature_delta", "signature": SIGNATURE})
            blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
        if reply.words:
            deltas = [{"type": "text_delta", "text": piece} for piece in reply.streamed_pieces]
            blocks.append(({"type": "text", "text": ""}, deltas))
        for call in reply.calls:
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(call.json)]
            blocks.append(({"type": "tool_use", "id": call.id, "name": call.name, "input": {}}, deltas))

        usage = self._usage(reply)
        message = {"model": body["model"], "content": [], "usage": usage and usage | {"output_tokens": 1}}
        yield "", {"type": "message_start", "message": message}
        for index, (block, deltas) in enumerate(blocks):
            yield "", {"type": "content_block_start", "index": index, "content_block": block}
            for delta in deltas:
                yield delta.get("text", ""), {"type": "content_block_delta", "index": index, "delta": delta}
            yield "", {"type": "content_block_stop", "index": index}
        usage = usage and {"input_tokens": None, "output_tokens": usage["output_tokens"]}
        yield "", {"type": "message_delta", "delta": {"stop_reason": self._finish(reply)}, "usage": usage}
        yield "", {"type": "message_stop"}

    def _finish(self, reply):
        words = {"stop": "tool_use" if reply.calls else "end_turn", "length": "max_tokens"}
        return words.get(reply.finish, reply.finish)

    def _usage(self, reply):
        usage = reply.usage
        return usage and {
            "input_tokens": usage[0] - sum(usage[2:]),
            "output_tokens": usage[1],
            "cache_read_input_tokens": usage[2] if usage[2:] else None,
        }


def protocol_of(path):
    return {"messages": Anthropic, "responses": Responses}.get(path.rpartition("/")[2], Chat)()


def _said(role, content, call_id=""):
    """Read content that is text, or a list of any protocol's parts."""
    if not isinstance(content, list):
        return Said(role, content or "", call_id=call_id)
    text = "".join(part.get("text", "") for part in content)
    return Said(role, text, files=[file for part in content if (file := _file(part))], call_id=call_id)


def _file(part):
    match part:
        case {"source": {"media_type": media_type, "data": data}}:
            return media_type, base64.b64decode(data)
        case {"image_url": {"url": url}} | {"image_url": url} | {"file": {"file_data": url}} | {"file_data": url}:
            media_type, _, data = url.removeprefix("data:").partition(";base64,")
            return media_type, base64.b64decode(data)
    return None


def _halves(text):
    middle = len(text) // 2
    return [text[:middle], text[middle:]] if text else []
