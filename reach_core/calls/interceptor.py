"""What stands between a worker's agents and the world, so that they can be run without consequences."""

from abc import ABC, abstractmethod
from typing import Any, Literal

from msgspec import Struct

from reach_core.protocol.codes import Code
from reach_core.protocol.records import Call
from reach_core.protocol.states import State


class Result(Struct):
    """A call completes with this JSON. It is passed to the agents in `handoff`, and then along the call's route."""

    data: bytes
    handoff: tuple[str, ...] = ()


class NoResult(Struct):
    state: Literal[State.FAILED, State.CANCELLED]
    code: Code
    reason: str


class Interceptor(ABC):
    """It is asked before anything starts. Whatever it does not return from never starts."""

    @abstractmethod
    async def before_call(self, call: Call) -> Result | NoResult | None:
        """At each attempt: how the call ends without its function, or `None` to have that run."""

    @abstractmethod
    def make_context(self, call: Call, run: Any) -> Any:
        """What the function gets as `ctx`: `Context(run)`, or a subclass."""

    @abstractmethod
    async def before_effect(self, effect: Any) -> None:
        """As an `Effect` without a value is entered. Its work is skipped if this has it `adopt` a recorded one."""

    @abstractmethod
    def allows_request(self, call: Call, step: str | None) -> bool:
        """Whether the call's own code may send a model request, in the step with this target. Asked in any thread."""
