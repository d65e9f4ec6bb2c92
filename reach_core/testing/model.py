"""A model that says what the test tells it to."""

import inspect
from collections import deque
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pydantic_core import to_json

from reach_core.errors import ModelRejected
from reach_core.models.adapter import ModelAdapter, ModelResponse
from reach_core.protocol.usage import Usage


@dataclass(frozen=True)
class Prompt:
    system: str
    user: str
    schema: dict[str, Any] | None
    temperature: float


class ScriptedModel:
    """Gives replies, and keeps every request in `prompts`. A request that it has no reply for fails its call.

    A reply is text, a value to send as JSON, a `ModelResponse`, an exception to raise, or a function from the `Prompt`
    to one of those. Its usage is one token a word.
    """

    def __init__(self, *replies: Any) -> None:
        self.prompts: list[Prompt] = []
        self._queued = deque(replies)
        self._rules: list[tuple[str, Any]] = []

    def reply(self, *replies: Any) -> Self:
        """Give these, once each and in order, to the requests that no rule matches."""
        self._queued += replies
        return self

    def when(self, text: str, reply: Any) -> Self:
        """Give this to every request with `text` in either prompt. Use rules where calls run in parallel."""
        self._rules.append((text, reply))
        return self

    async def answer(self, prompt: Prompt) -> ModelResponse:
        self.prompts.append(prompt)
        matches = [reply for text, reply in self._rules if text in prompt.system or text in prompt.user]
        if not matches and not self._queued:
            raise ModelRejected(f"the scripted model has no reply left for {prompt.system[:80]!r}")
        reply = matches[0] if matches else self._queued.popleft()
        if callable(reply) and inspect.isawaitable(reply := reply(prompt)):
            reply = await reply
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, ModelResponse):
            return reply
        text = reply if isinstance(reply, str) else to_json(reply).decode()
        usage = Usage(input_tokens=len(f"{prompt.system} {prompt.user}".split()), output_tokens=len(text.split()))
        return ModelResponse(text=text, finish_reason="stop", model="scripted", usage=usage)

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
                if (system_prompt, user_prompt) == self.probe_prompts:  # the engine's own, so no part of the script
                    return ModelResponse(text="OK", finish_reason="stop", model="scripted", usage=Usage())
                return await model.answer(Prompt(system_prompt, user_prompt, response_format, temperature))

        return ScriptedAdapter
