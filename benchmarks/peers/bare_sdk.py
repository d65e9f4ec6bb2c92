"""The least that a tool loop can cost with OpenAI's SDK: plain bodies, and nothing stored."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from openai import AsyncOpenAI

from benchmarks.conversation import INSTRUCTIONS, ToolLoop, look_up

_PARAMETERS = {"type": "object", "properties": {"book": {"type": "string"}, "page": {"type": "integer"}}}
_TOOL = {"type": "function", "function": {"name": "look_up", "description": look_up.__doc__, "parameters": _PARAMETERS}}


@asynccontextmanager
async def start(model_url: str) -> AsyncIterator[ToolLoop]:
    async def ask(text: str) -> str:
        messages: list[Any] = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": text}]
        while True:
            body = {"model": "scripted", "messages": messages, "tools": [_TOOL]}
            reply = (await client.post("/chat/completions", body=body, cast_to=object))["choices"][0]["message"]
            if not reply.get("tool_calls"):
                return reply["content"]
            messages.append(reply)
            for call in reply["tool_calls"]:
                page = await look_up(**json.loads(call["function"]["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": page})

    async with AsyncOpenAI(base_url=model_url, api_key="unused") as client:
        yield ToolLoop(ask)
