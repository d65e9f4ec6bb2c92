"""The interface between the engine and one model provider."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self, TypeVar

from reach_core.config import ModelSettings
from reach_core.errors import ModelRejected
from reach_core.models.messages import Message, ToolCall
from reach_core.protocol.usage import Usage

FinishReason = Literal["stop", "length", "refusal", "other"]
Conversions = dict[Hashable, tuple[list[Message], list[Any]]]
"""For each way of converting a conversation: the messages that it has been given, and what it has made of them."""
_T = TypeVar("_T")


@dataclass(frozen=True, kw_only=True)
class Tool:
    """A tool as a model is told of it. `parameters` is a JSON Schema with an object at its root."""

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class ChatRequest:
    system_prompt: str
    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    response_format: dict[str, Any] | None = None
    temperature: float = 0.2
    on_delta: Callable[[str], None] | None = None
    """If given, the reply is streamed: this gets each piece of its text, and "" for any other sign of life."""
    conversions: Conversions = field(default_factory=dict, repr=False, compare=False)
    """What `converted` remembers. The requests of one exchange share it."""

    @classmethod
    def lone(cls, system: str, user: str, response_format: dict[str, Any] | None, temperature: float) -> Self:
        """A request with the arguments of `ModelAdapter.complete`."""
        messages = [Message(role="user", text=user)]
        return cls(system_prompt=system, messages=messages, response_format=response_format, temperature=temperature)

    def converted(self, convert: Callable[..., Iterable[_T]], *options: Hashable) -> list[_T]:
        """All that `convert(messages, *options)` gives, without converting again what an earlier request held.

        `convert` is given only the new messages, which are whole turns. What it gives is kept, so do not change it.
        """
        messages = list(self.messages)
        earlier, items = self.conversions.get((convert, options), ([], []))
        if messages[: len(earlier)] != earlier:  # as when the last request ended with feedback on a reply
            earlier, items = [], []
        items = [*items, *convert(messages[len(earlier) :], *options)]
        self.conversions[convert, options] = messages, items
        return items.copy()

    def lone_prompt(self, adapter: str) -> str:
        """The user's text, for an adapter that can send nothing else. Raises `ModelRejected` if there is more."""
        if len(self.messages) > 1 or self.tools or self.messages[0].files:
            raise ModelRejected(f"the adapter {adapter!r} has no `chat`, which tools, history and files need")
        return self.messages[0].text


@dataclass(frozen=True, kw_only=True)
class ModelResponse:
    """One reply. Only a `finish_reason` of "stop" can become an answer."""

    text: str
    finish_reason: FinishReason
    model: str
    usage: Usage = field(default_factory=Usage.unknown)
    sent: dict[str, Any] = field(default_factory=dict)
    """The request's settings as they were finally sent, for the trace. No prompts and no key."""
    provider_finish_reason: str = ""
    """The provider's own word for why the reply ended, to show when `finish_reason` is "other"."""
    tool_calls: Sequence[ToolCall] = ()
    """Each has an id of its own. They run only if `finish_reason` is "stop"."""
    native: dict[str, Any] = field(default_factory=dict)
    """Comes back as `Message.native` when the conversation goes on."""


class ModelAdapter(ABC):
    """Sends one request and reports what happened. Deadlines, retries, limits and parsing are the engine's."""

    name: ClassVar[str]
    """What `adapter = "..."` in `[models.X]` selects."""
    Settings: ClassVar[type[ModelSettings]] = ModelSettings
    probe_prompts: ClassVar[tuple[str, str]] = "Answer in one word.", "Say OK."
    """A system and a user prompt that any working model answers. They tell a dead provider from bad requests."""
    base_url: str = ""
    """Where requests go, if the adapter knows that better than its settings do. Its host is shown in traces."""

    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings

    @property
    def key_variable(self) -> str | None:
        """The environment variable that holds the key. Tables that agree in this, host and model share limits."""
        return self.settings.api_key_env

    @property
    def output_limit(self) -> int:
        """The most tokens that a reply can have, which a request reserves under a spending cap."""
        return self.settings.max_output_tokens

    @abstractmethod
    async def complete(
        self,
        system_prompt: str,
        user_prompt: str,
        response_format: dict[str, Any] | None = None,
        temperature: float = 0.2,
    ) -> ModelResponse:
        """Return the model's reply, or raise a `ModelError`.

        `response_format` is a JSON Schema with an object at its root, to ask for natively where the server can.
        The system prompt already states it, so an adapter may leave it out.
        """

    async def chat(self, request: ChatRequest) -> ModelResponse:
        """Return the model's next message, or raise a `ModelError`. This default serves only a lone prompt."""
        user_prompt = request.lone_prompt(self.name)
        response = await self.complete(request.system_prompt, user_prompt, request.response_format, request.temperature)
        if request.on_delta:
            request.on_delta(response.text)
        return response

    async def open(self) -> None:  # noqa: B027
        """Do any slow setting up, once. Called before every request, outside its deadline and the rate limit."""

    async def close(self) -> None:  # noqa: B027
        """Release connections."""
