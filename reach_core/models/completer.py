"""What `ctx.complete`, `ctx.history` and `ctx.record_usage` hand their work to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from reach_core.agents.agent import Agent
from reach_core.config import AgentOptions
from reach_core.models.adapter import ModelAdapter
from reach_core.models.messages import File, History
from reach_core.protocol.usage import Usage

ToolRef = Callable[..., Any] | Agent[Any, Any] | str
"""What `tools=` takes: a function, an agent, or an agent's name."""


@dataclass(slots=True)
class ModelCall:
    """The arguments of one `ctx.complete`."""

    system_prompt: str
    user_prompt: str
    output: Any
    check: Callable[[Any], Any] | None
    key: str | None
    tools: Sequence[ToolRef]
    history: History | None
    files: Sequence[File]
    stream: bool


class Completer(ABC):
    """A service that yields one of these answers the model calls of its worker."""

    @abstractmethod
    async def complete(self, ctx: Any, asked: ModelCall) -> Any:
        """Do what `Context.complete` promises."""

    @abstractmethod
    async def history(self, ctx: Any, name: str) -> History:
        """Do what `Context.history` promises."""

    @abstractmethod
    async def before_deletion(self, session: str, task_id: str, *, may_write: bool) -> bool:
        """Copy what the session's histories still need of a task that has ended, and say whether it may now go."""

    @abstractmethod
    def adapter(self, options: AgentOptions) -> ModelAdapter:
        """The adapter for an agent's calls. Raises `ModelAccessDenied`, with the lines to add, if it has no model."""

    @abstractmethod
    def price(self, name: str, usage: Usage) -> Usage:
        """Fill in the cost, if the tokens were measured. `name` is a `[models.X]` table's, or else the provider's."""

    def admit_step(self, step: Any, function: Hashable, recorded: list[Usage]) -> AbstractAsyncContextManager[None]:
        """Entered around each step of a call that obeys a cap, and may hold it back.

        `step` is its `Effect`, `function` stands for its code, and `recorded` fills as it uses `ctx.record_usage`.
        """
        return nullcontext()
