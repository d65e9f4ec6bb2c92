"""A model that says what the test tells it to."""

import inspect
import re
from collections import deque
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, ClassVar, Self

from pydantic_core import to_json

from reach_core.errors import ModelRejected
from reach_core.models.adapter import ChatRequest, ModelAdapter, ModelResponse, Tool
from reach_core.models.messages import Message, ToolCall
from reach_core.protocol.usage import Usage


@dataclass(frozen=True)
class Prompt:
    """One request. `user` is the text of its last message from the user."""

    system: str
    user: str
    schema: dict[str, Any] | None
    temperature: float
    messages: list[Message] = field(default_factory=list, compare=False)
    tools: list[Tool] = field(default_factory=list, compare=False)

    @property
    def results(self) -> list[str]:
        """What the tools of the model's last reply gave, if that is what this request brings."""
        results: list[str] = []
        for message in reversed(self.messages):
            if message.role != "tool":
                break
            results.insert(0, message.text)
        return results


def call_tool(name: str, /, **arguments: Any) -> ToolCall:
    """A reply that calls a tool. A list of these calls several at once, and may begin with text."""
    return ToolCall(id="", name=name, arguments=to_json(arguments).decode())


class ScriptedModel:
    """Gives replies, and keeps every request in `prompts`. A request that it has no reply for fails its call.

    A reply is text, a value to send as JSON, a `call_tool(...)`, a `ModelResponse`, an exception to raise, or a
    function from the `Prompt` to one of those. Its usage is one token a word, and it streams word by word.
    """

    def __init__(self, *replies: Any) -> None:
        self.prompts: list[Prompt] = []
        self._queued = deque(replies)
        self._rules: list[tuple[str, Any]] = []
        self._call_numbers = count(1)

    def reply(self, *replies: Any) -> Self:
        """Give these, once each and in order, to the requests that no rule matches."""
        self._queued += replies
        return self

    def when(self, text: str, reply: Any) -> Self:
        """Give this to every request with `text` in its system prompt or its last message.

        Use rules where calls run in parallel. After a reply that calls tools, the last message is a tool's result.
        """
        self._rules.append((text, reply))
        return self

    async def answer(self, prompt: Prompt) -> ModelResponse:
        self.prompts.append(prompt)
        texts = [prompt.system, *(prompt.results or [prompt.user])]
        matches = [reply for wanted, reply in self._rules if any(wanted in text for text in texts)]
        if not matches and not self._queued:
            raise ModelRejected(f"the scripted model has no reply left for {prompt.system[:80]!r}")
        reply = matches[0] if matches else self._queued.popleft()
        if callable(reply) and inspect.isawaitable(reply := reply(prompt)):
            reply = await reply
        if isinstance(reply, Exception):
            raise reply
        response = reply if isinstance(reply, ModelResponse) else _response(prompt, reply)
        calls = [call if call.id else self._with_id(call) for call in response.tool_calls]
        return replace(response, tool_calls=calls) if calls else response

    def _with_id(self, call: ToolCall) -> ToolCall:
        return call.model_copy(update={"id": f"call_{next(self._call_numbers)}"})

    def adapter(self) -> type[ModelAdapter]:
        """An adapter class named "scripted" that asks this model."""
        model = self

        class ScriptedAdapter(ModelAdapter):
            name: ClassVar[str] = "scripted"

            async def complete(
                self,
                system_prompt: str,
                user_prompt: str,
                response_format: dict[str, Any] | None = None,
                temperature: float = 0.2,
            ) -> ModelResponse:
                return await self.chat(ChatRequest.lone(system_prompt, user_prompt, response_format, temperature))

            async def chat(self, request: ChatRequest) -> ModelResponse:
                prompt = _prompt(request)
                if (prompt.system, prompt.user) == self.probe_prompts:  # the engine's own, so no part of the script
                    return ModelResponse(text="OK", finish_reason="stop", model="scripted", usage=Usage())
                response = await model.answer(prompt)
                if request.on_delta:
                    for word in re.findall(r"\s*\S+|\s+", response.text):
                        request.on_delta(word)
                return response

        return ScriptedAdapter


def _prompt(request: ChatRequest) -> Prompt:
    user = next((message.text for message in reversed(request.messages) if message.role == "user"), "")
    messages, tools = list(request.messages), list(request.tools)
    return Prompt(request.system_prompt, user, request.response_format, request.temperature, messages, tools)


def _response(prompt: Prompt, reply: Any) -> ModelResponse:
    parts = reply if isinstance(reply, list | tuple) else [reply]
    if calls := [part for part in parts if isinstance(part, ToolCall)]:
        text = "".join(part for part in parts if isinstance(part, str))
    else:
        text = reply if isinstance(reply, str) else to_json(reply).decode()
    read = [prompt.system, *([message.text for message in prompt.messages] or [prompt.user])]
    usage = Usage(input_tokens=sum(len(each.split()) for each in read), output_tokens=len(text.split()) + len(calls))
    return ModelResponse(text=text, finish_reason="stop", model="scripted", usage=usage, tool_calls=calls)
