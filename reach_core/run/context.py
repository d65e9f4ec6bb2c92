"""`ctx`: all that an agent can ask of the framework."""

from __future__ import annotations

import asyncio
import concurrent.futures
import sys
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextvars import copy_context
from datetime import datetime
from functools import cached_property, partial
from types import MappingProxyType
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Literal,
    ParamSpec,
    TypedDict,
    TypeVar,
    TypeVarTuple,
    Unpack,
    cast,
    overload,
)

from reach_core.agents.agent import Agent, Handoff, In, Out
from reach_core.agents.directory import Profile
from reach_core.agents.resources import Resource
from reach_core.config import Config, Lane, check_lane
from reach_core.errors import NotFound, UsageError
from reach_core.logs import get_logger
from reach_core.models.completer import Completer, ModelCall, ToolRef
from reach_core.models.messages import File, History
from reach_core.protocol import keys
from reach_core.protocol.codec import ANY, UNTYPED
from reach_core.protocol.envelope import payload_of
from reach_core.protocol.placement import TaskOptions
from reach_core.run import children, emitting, readings, signals, spawning, steps, usage
from reach_core.run.branches import Tree, current_branch, running_context
from reach_core.run.gather import Gathering
from reach_core.run.run import Run

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

_T = TypeVar("_T")
_A = TypeVar("_A")
_B = TypeVar("_B")
_C = TypeVar("_C")
_D = TypeVar("_D")
_E = TypeVar("_E")
_P = ParamSpec("_P")
_Ts = TypeVarTuple("_Ts")
_OnTimeout = Literal["review", "raise"]


class _Chat(TypedDict, total=False):
    """The options of `ctx.complete` that have no bearing on the type of its result."""

    key: str | None
    tools: Sequence[ToolRef]
    history: History | None
    files: Sequence[File]
    stream: bool


def current_context() -> Context | None:
    """The context of the call that this code runs in, also from its thread, or `None` outside any."""
    return cast("Context | None", running_context.get())


class Context:
    """An agent's function may start more than once. Whatever it awaits from here is recorded, and happens once.

    Where an input differs from run to run, `key=` says which recorded entry is meant.
    """

    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def _tree(self) -> Tree:
        return self._run.tree

    @property
    def task_id(self) -> str:
        return self._run.call.task_id

    @property
    def message_id(self) -> str:
        return self._run.call.message_id

    @property
    def labels(self) -> Mapping[str, str]:
        """Those that the task was submitted with, or has from the task that spawned it."""
        return MappingProxyType(self._run.call.labels)

    @property
    def session(self) -> str | None:
        return self._run.call.session

    @property
    def config(self) -> Config:
        """The worker's configuration."""
        return self._run.runtime.config

    @property
    def attempt(self) -> int:
        """Counts from 1."""
        return self._run.call.attempts

    @property
    def idempotency_key(self) -> str:
        """The same on every retry and replay, until an operator edits the payload or starts the call afresh.

        Inside a step it is that step's own.
        """
        if entry := steps.running_step.get():
            return self._run.replay.journal.step_keys.key_of(entry)
        return self._run.call.idempotency_key

    @cached_property
    def log(self) -> FilteringBoundLogger:
        """A structlog logger whose lines carry the task, the call, the agent and any labels."""
        call = self._run.call
        log = get_logger().bind(task_id=call.task_id, message_id=call.message_id, agent_name=call.agent)
        return log.bind(labels=call.labels) if call.labels else log

    @cached_property
    def task_input(self) -> Any:
        """The payload that the task was submitted with, as plain JSON. It is read from the store on first use."""
        if request := self._run.runtime.store.peek(keys.call(self.task_id), keys.REQUEST):
            return ANY.decode(payload_of(request), "the task's input")
        raise NotFound(f"task {self.task_id} is no longer in the store")

    @overload
    async def call(
        self,
        agent: Agent[In, Out],
        payload: In = ...,
        *,
        priority: Lane | None = None,
        key: str | None = None,
        timeout: float | None = None,
    ) -> Out: ...
    @overload
    async def call(
        self,
        agent: str,
        payload: Any = ...,
        *,
        priority: Lane | None = None,
        key: str | None = None,
        timeout: float | None = None,
    ) -> Any: ...
    async def call(
        self,
        agent: Agent[Any, Any] | str,
        payload: Any = None,
        *,
        priority: Lane | None = None,
        key: str | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Return another agent's result, or raise `CallFailed`. By name, the result is plain JSON.

        `timeout` is wall-clock time, and outlasts restarts. Past it the child is cancelled, and this raises
        `TimeoutError`.
        """
        return await children.call(self._run, agent, payload, check_lane(priority), key, timeout)

    # As with `asyncio.gather`, a few awaitables are typed as a tuple, so that each keeps its type when unpacked.
    @overload
    async def gather(
        self, a: Awaitable[_A], b: Awaitable[_B], /, *, timeout: float | None = None, on_timeout: _OnTimeout = "review"
    ) -> tuple[_A, _B]: ...
    @overload
    async def gather(
        self,
        a: Awaitable[_A],
        b: Awaitable[_B],
        c: Awaitable[_C],
        /,
        *,
        timeout: float | None = None,
        on_timeout: _OnTimeout = "review",
    ) -> tuple[_A, _B, _C]: ...
    @overload
    async def gather(
        self,
        a: Awaitable[_A],
        b: Awaitable[_B],
        c: Awaitable[_C],
        d: Awaitable[_D],
        /,
        *,
        timeout: float | None = None,
        on_timeout: _OnTimeout = "review",
    ) -> tuple[_A, _B, _C, _D]: ...
    @overload
    async def gather(
        self,
        a: Awaitable[_A],
        b: Awaitable[_B],
        c: Awaitable[_C],
        d: Awaitable[_D],
        e: Awaitable[_E],
        /,
        *,
        timeout: float | None = None,
        on_timeout: _OnTimeout = "review",
    ) -> tuple[_A, _B, _C, _D, _E]: ...
    @overload
    async def gather(
        self,
        *work: Awaitable[_T],
        timeout: float | None = None,
        on_timeout: _OnTimeout = "review",
        return_exceptions: Literal[False] = False,
    ) -> list[_T]: ...
    @overload
    async def gather(
        self,
        *work: Awaitable[_T],
        timeout: float | None = None,
        on_timeout: _OnTimeout = "review",
        return_exceptions: bool,
    ) -> list[_T | Exception]: ...
    async def gather(
        self,
        *work: Awaitable[Any],
        timeout: float | None = None,
        on_timeout: _OnTimeout = "review",
        return_exceptions: bool = False,
    ) -> Any:
        """Run everything at once and wait for all of it, then raise the first failure in argument order.

        `timeout` is wall-clock time, stopped while a descendant is in review. Past it the call goes to review, or
        with `on_timeout="raise"` gets a `TimeoutError`; either way the late children run on.
        """
        if on_timeout not in ("review", "raise"):
            raise UsageError(f'on_timeout is "review" or "raise", not {on_timeout!r}')
        if not work:
            return []
        return await Gathering(self._run, work, _SINGLE_EFFECTS).results(
            timeout, on_timeout == "raise", return_exceptions
        )

    @overload
    def handoff(self, agent: Agent[In, Out], payload: In = ..., *, priority: Lane | None = None) -> Handoff[Out]: ...
    @overload
    def handoff(self, agent: str, payload: Any = ..., *, priority: Lane | None = None) -> Handoff[Any]: ...
    def handoff(
        self, agent: Agent[Any, Any] | str, payload: Any = None, *, priority: Lane | None = None
    ) -> Handoff[Any]:
        """Return this to pass the work on. The next agent answers this call's caller."""
        return Handoff(agent, payload, check_lane(priority))

    # A `ParamSpec` allows no further keywords, so calls with `key=` or `output=` need overloads of their own.
    @overload
    async def step(self, function: Callable[_P, Awaitable[_T]], /, *args: _P.args, **kwargs: _P.kwargs) -> _T: ...
    @overload
    async def step(self, function: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T: ...
    @overload
    async def step(
        self, function: Callable[[*_Ts], Awaitable[_T]], /, *args: *_Ts, key: str | None = None, output: Any = ...
    ) -> _T: ...
    @overload
    async def step(
        self, function: Callable[[*_Ts], _T], /, *args: *_Ts, key: str | None = None, output: Any = ...
    ) -> _T: ...
    @overload
    async def step(
        self, function: Callable[Concatenate[_A, ...], Awaitable[_T]], first: _A, /, *args: Any, key: str, **kwargs: Any
    ) -> _T: ...
    @overload
    async def step(
        self, function: Callable[Concatenate[_A, ...], _T], first: _A, /, *args: Any, key: str, **kwargs: Any
    ) -> _T: ...
    @overload
    async def step(self, function: Callable[..., Awaitable[_T]], /, *, key: str, **kwargs: Any) -> _T: ...  # type: ignore[overload-cannot-match]
    @overload
    async def step(self, function: Callable[..., _T], /, *, key: str, **kwargs: Any) -> _T: ...  # type: ignore[overload-cannot-match]
    async def step(  # type: ignore[misc]
        self, function: Callable[..., Any], /, *args: Any, key: Any = None, output: Any = UNTYPED, **kwargs: Any
    ) -> Any:
        """Run a function and record its result, as the type of its return annotation or of `output`.

        An exception that the agent goes on from is recorded too. A plain function runs in a thread.
        """
        return await steps.step(self._run, partial(function, *args, **kwargs), key, output)

    async def sleep(self, seconds: float) -> None:
        """Wait without a slot. The end is recorded, so a restart does not begin the wait again."""
        await readings.sleep(self._run, seconds)

    async def now(self) -> datetime:
        """The time in UTC, by the store's clock. A replay gets the same."""
        return await readings.now(self._run)

    @overload
    async def ask(self, question: str, *, key: str | None = None, timeout: float | None = None) -> str: ...
    @overload
    async def ask(
        self, question: str, *, output: type[_T], key: str | None = None, timeout: float | None = None
    ) -> _T: ...
    @overload
    async def ask(self, question: str, *, output: Any, key: str | None = None, timeout: float | None = None) -> Any: ...
    async def ask(
        self, question: str, *, output: Any = str, key: str | None = None, timeout: float | None = None
    ) -> Any:
        """Wait, for days if need be, until a person answers in review. If they discard it, raise `CallFailed`.

        Past `timeout` the question is withdrawn, and this raises `TimeoutError`.
        """
        return await children.ask(self._run, question, output, key, timeout)

    @overload
    async def receive(self, name: str, *, output: type[_T], timeout: float | None = None) -> _T: ...
    @overload
    async def receive(self, name: str, *, output: Any = ..., timeout: float | None = None) -> Any: ...
    async def receive(self, name: str, *, output: Any = UNTYPED, timeout: float | None = None) -> Any:
        """Wait, for days if need be, for the task's next signal of this name. Without `output` it is plain JSON.

        One that does not fit `output` is set aside in the trace. Past `timeout` this raises `TimeoutError`.
        """
        return await signals.receive(self._run, name, output, timeout)

    def emit(self, data: object) -> None:
        """Add an event to the task's stream. A replay does not add it again. This also works in steps and threads."""
        emitting.emit(self._run, data)

    @overload
    async def spawn(self, agent: Agent[In, Any], payload: In = ..., **options: Unpack[TaskOptions]) -> str: ...
    @overload
    async def spawn(self, agent: str, payload: Any = ..., **options: Unpack[TaskOptions]) -> str: ...
    async def spawn(self, agent: Agent[Any, Any] | str, payload: Any = None, **options: Unpack[TaskOptions]) -> str:
        """Start a task that outlives this one, once, and return its id. It shares this one's labels and caps."""
        return await spawning.spawn(self._run, agent, payload, **options)

    async def use(self, resource: Resource[_T]) -> _T:
        """The value of a resource, which the worker opens at its first use. A step can be given it without `key=`."""
        value = await self._run.runtime.resources.get(resource)
        self._run.resources[id(value)] = f"the resource {resource.name}"
        return value

    @overload
    async def complete(
        self, system_prompt: str, user_prompt: str, *, check: Callable[[str], Any] | None = None, **more: Unpack[_Chat]
    ) -> str: ...
    @overload
    async def complete(
        self,
        system_prompt: str,
        user_prompt: str,
        *,
        output: type[_T],
        check: Callable[[_T], Any] | None = None,
        **more: Unpack[_Chat],
    ) -> _T: ...
    @overload
    async def complete(
        self,
        system_prompt: str,
        user_prompt: str,
        *,
        output: Any,
        check: Callable[[Any], Any] | None = None,
        **more: Unpack[_Chat],
    ) -> Any: ...
    async def complete(
        self,
        system_prompt: str,
        user_prompt: str,
        *,
        output: Any = str,
        check: Callable[[Any], Any] | None = None,
        key: str | None = None,
        tools: Sequence[ToolRef] = (),
        history: History | None = None,
        files: Sequence[File] = (),
        stream: bool = False,
    ) -> Any:
        """Ask the agent's model, until its answer is a valid `output` on which `check` raises no `ValueError`.

        On the way it may call `tools`: functions run as steps, and agents as children. It sees `history` first, and
        all that is said is appended there. With `stream`, text and tool events go to the task's stream.
        """
        asked = ModelCall(system_prompt, user_prompt, output, check, key, tools, history, files, stream)
        return await self._run.runtime.service(Completer).complete(self, asked)

    async def history(self, name: str | None = None) -> History:
        """The latest of what this agent and its model have said in the task's session, to pass to `complete`.

        Agents that give the same `name` share one history. Without a session it is empty, and is not kept.
        """
        return await self._run.runtime.service(Completer).history(self, name or self._run.call.agent)

    @overload
    async def results(self, agent: Agent[Any, Out]) -> list[Out]: ...
    @overload
    async def results(self, agent: str) -> list[Any]: ...
    async def results(self, agent: Agent[Any, Any] | str) -> list[Any]:
        """Return that agent's results so far in this task, oldest call first. A replay gets the same ones."""
        return await readings.results(self._run, agent)

    async def describe(self, agent: Agent[Any, Any] | str) -> Profile:
        """An agent's description, options and schemas as they are now. This is not recorded."""
        runtime = self._run.runtime
        return await runtime.connection.patiently(lambda: runtime.directory.describe(agent))

    def record_usage(
        self,
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cached_tokens: int | None = None,
        cost: float | None = None,
        model: str = "",
    ) -> None:
        """Count a model call made outside `complete`. Do it inside the step that made it, so that a replay does not."""
        usage.record(self._run, usage.check_usage(input_tokens, output_tokens, cached_tokens, cost), model)

    def block_on(self, work: Coroutine[Any, Any, _T]) -> _T:
        """From a plain function's thread, wait for one of this context's methods: `ctx.block_on(ctx.call(...))`."""
        run = self._run
        if asyncio._get_running_loop() is run.loop:
            work.close()
            raise UsageError("blocking here would stop the worker's event loop: use `await` instead")

        handling = sys.exception()

        async def on_the_loop() -> _T:
            if (branch := current_branch.get()) and handling:
                branch.handling = handling
            run.count_waiting_thread(1)
            try:
                return await work
            finally:
                run.count_waiting_thread(-1)

        variables = copy_context()
        variables.run(running_context.set, self)  # a thread that the agent has started inherits no variables
        try:
            return variables.run(asyncio.run_coroutine_threadsafe, on_the_loop(), run.loop).result()
        except concurrent.futures.CancelledError:
            raise asyncio.CancelledError from None  # which, unlike that one, `except Exception` does not catch


_SINGLE_EFFECTS = frozenset(method.__code__ for method in (Context.call, Context.step, Context.sleep))


def run_of(ctx: Context) -> Run:
    """For `reach_core.extend`, which makes a plugin's effects."""
    return ctx._run
