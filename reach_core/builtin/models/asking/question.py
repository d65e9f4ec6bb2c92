"""What one reply is asked for with: a lone prompt, or a conversation so far."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from reach_core import Message, ModelResponse, Tool
from reach_core.builtin.models.asking.request import Size
from reach_core.builtin.models.output.structured import OutputFormat
from reach_core.extend import exchanges


@dataclass(slots=True)
class Question:
    system_prompt: str
    messages: Sequence[Message]
    size: Size
    form: OutputFormat[Any]
    check: Callable[[Any], Any] | None
    tools: Sequence[Tool] = ()
    is_in_exchange: bool = False
    """Whether the conversation may go on from the reply, which is then recorded whole and not only as its text."""
    conversions: dict[Any, Any] = field(default_factory=dict)
    """For `ChatRequest.conversions`."""

    @classmethod
    def lone(cls, system: str, user: str, form: OutputFormat[Any], check: Callable[[Any], Any] | None = None) -> Self:
        size = Size().plus_text(system, form.instruction, user)
        return cls(system, [Message(role="user", text=user)], size, form, check)

    def with_feedback(self, feedback: str) -> Self:
        """The same, ending with what was wrong with the last reply. That never becomes part of a history."""
        if not feedback:
            return self
        *earlier, last = self.messages
        if last.role == "user":
            messages = [*earlier, last.model_copy(update={"text": last.text + feedback})]
        else:
            messages = [*earlier, last, Message(role="user", text=feedback.lstrip())]
        return replace(self, messages=messages, size=self.size.plus_text(feedback))

    def how_to_shorten(self) -> str:
        size = f"It has {self.size.text_bytes:,} bytes of text"
        if self.size.file_bytes:
            size += f" and {self.size.file_bytes:,} of files"
        if len(self.messages) == 1:
            return f"{size}. Send less, or choose a model with a larger context."
        return (
            f"{size}, in {len(self.messages):,} messages. Lower the agent's max_history or max_tool_result, "
            "pass a shorter history, or choose a model with a larger context."
        )

    def record(self, text: str, response: ModelResponse) -> Any:
        """A reply as the journal keeps it."""
        if not self.is_in_exchange:
            return text
        reply = Message(role="assistant", text=text, tool_calls=tuple(response.tool_calls), native=response.native)
        return exchanges.record_message(reply)

    def recall(self, recorded: Any) -> Message:
        return exchanges.recall_reply(recorded if self.is_in_exchange else {"text": recorded})
