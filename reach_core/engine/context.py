"""`ctx`: all that an agent can ask of the framework."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from reach_core.agents.agent import Agent, Handoff, In, Out
from reach_core.agents.directory import Profile
from reach_core.config import Config, Lane, check_lane
from reach_core.engine import children, gather, steps
from reach_core.engine.results import read_results
from reach_core.errors import NotFound, UsageError
from reach_core.logs import get_logger
from reach_core.models import completion
from reach_core.protocol import keys
from reach_core.protocol.codec import ANY, UNTYPED
from reach_core.protocol.envelope import payload_of
from reach_core.protocol.records import ModelAttempt
from reach_core.protocol.usage import Usage

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

    from reach_core.engine.run import Run

_T = TypeVar("_T")
running_context: ContextVar[Context | None] = ContextVar("reach_context", default=None)


def current_context() -> Context | None:
    """The context of the call that this code runs in, also from its thread, or `None` outside any."""
    return running_context.get()


class Context:
    """An agent's function may start more than once. Whatever it awaits from here is recorded, and happens once.

    Where an input differs from run to run, `key=` says which recorded entry is meant.
    """

    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def task_id(self) -> str:
        return self._run.call.task_id

    @property
    def message_id(self) -> str:
        return self._run.call.message_id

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
        """The same on every retry and replay of this call, until an operator edits its payload."""
        call = self._run.call
        return f"{call.message_id}-{call.edits}" if call.edits else call.message_id

    @cached_property
    def log(self) -> FilteringBoundLogger:
        """A structlog logger whose lines carry the task, the call and the agent."""
        return get_logger().bind(task_id=self.task_id, message_id=self.message_id, agent_name=self._run.call.agent)

    @cached_property
    def task_input(self) -> Any:
        """The payload that the task was submitted with, as plain JSON. It is read from the store on first use."""
        if request := self._run.runtime.store.peek(keys.call(self.task_id), keys.REQUEST):
            return ANY.decode(payload_of(request), "the task's input")
        raise NotFound(f"task {self.task_id} is no longer in the store")

    @overload
    async def call(
        self, agent: Agent[In, Out], payload: In = ..., *, priority: Lane | None = None, key: str | None = None
    ) -> Out: ...
    @overload
    async def call(
        self, agent: str, payload: Any = ..., *, priority: Lane | None = None, key: str | None = None
    ) -> Any: ...
    async def call(
        self, agent: Agent[Any, Any] | str, payload: Any = None, *, priority: Lane | None = None, key: str | None = None
    ) -> Any:
        """Return another agent's result, or raise `CallFailed`. By name, the result is plain JSON."""
        return await children.call(self._run, agent, payload, check_lane(priority), key)

    @overload
    async def gather(
        self,
        *work: Awaitable[_T],
        timeout: float | None = None,
        on_timeout: Literal["review", "raise"] = "review",
        return_exceptions: Literal[False] = False,
    ) -> list[_T]: ...
    @overload
    async def gather(
        self,
        *work: Awaitable[_T],
        timeout: float | None = None,
        on_timeout: Literal["review", "raise"] = "review",
        return_exceptions: bool,
    ) -> list[_T | Exception]: ...
    async def gather(
        self,
        *work: Awaitable[Any],
        timeout: float | None = None,
        on_timeout: Literal["review", "raise"] = "review",
        return_exceptions: bool = False,
    ) -> list[Any]:
        """Run everything at once and wait for all of it, then raise the first failure in argument order.

        `timeout` is wall-clock time, stopped while a descendant is in review. Past it the call goes to review, or
        with `on_timeout="raise"` gets a `TimeoutError`; either way the late children run on.
        """
        if on_timeout not in ("review", "raise"):
            raise UsageError(f'on_timeout is "review" or "raise", not {on_timeout!r}')
        if not work:
            return []
        tasks = await gather.gather(self._run, work, Context.call.__code__, timeout, on_timeout == "raise")
        return [(return_exceptions and task.exception()) or task.result() for task in tasks]

    @overload
    def handoff(self, agent: Agent[In, Out], payload: In = ..., *, priority: Lane | None = None) -> Handoff[Out]: ...
    @overload
    def handoff(self, agent: str, payload: Any = ..., *, priority: Lane | None = None) -> Handoff[Any]: ...
    def handoff(
        self, agent: Agent[Any, Any] | str, payload: Any = None, *, priority: Lane | None = None
    ) -> Handoff[Any]:
        """Return this to pass the work on. The next agent answers this call's caller."""
        return Handoff(agent, payload, check_lane(priority))

    @overload
    async def step(
        self, function: Callable[..., Awaitable[_T]], /, *args: Any, key: str | None = None, **kwargs: Any
    ) -> _T: ...
    @overload
    async def step(self, function: Callable[..., _T], /, *args: Any, key: str | None = None, **kwargs: Any) -> _T: ...
    async def step(
        self, function: Callable[..., Any], /, *args: Any, key: str | None = None, output: Any = UNTYPED, **kwargs: Any
    ) -> Any:
        """Run a function and record its result, as the type of its return annotation or of `output`.

        An exception is not recorded, so a step that raised runs again. A plain function runs in a thread.
        """
        return await steps.step(self._run, partial(function, *args, **kwargs), key, output)

    async def sleep(self, seconds: float) -> None:
        """Wait without a slot. The end is recorded, so a restart does not begin the wait again."""
        run = self._run
        entry = await run.journal.match("sleep", "", variant=f" {seconds}")
        if not entry.until:
            entry.until = run.runtime.session.now() + seconds
            run.write(run.commit(), entry)
        await run.sleep_until(entry.until, "sleep", "the end of a sleep")

    @overload
    async def ask(self, question: str, *, key: str | None = None) -> str: ...
    @overload
    async def ask(self, question: str, *, output: type[_T], key: str | None = None) -> _T: ...
    @overload
    async def ask(self, question: str, *, output: Any, key: str | None = None) -> Any: ...
    async def ask(self, question: str, *, output: Any = str, key: str | None = None) -> Any:
        """Wait, for days if need be, until a person answers in review. If they discard it, raise `CallFailed`."""
        return await children.ask(self._run, question, output, key)

    @overload
    async def complete(
        self, system_prompt: str, user_prompt: str, *, check: Callable[[str], Any] | None = None, key: str | None = None
    ) -> str: ...
    @overload
    async def complete(
        self,
        system_prompt: str,
        user_prompt: str,
        *,
        output: type[_T],
        check: Callable[[_T], Any] | None = None,
        key: str | None = None,
    ) -> _T: ...
    @overload
    async def complete(
        self,
        system_prompt: str,
        user_prompt: str,
        *,
        output: Any,
        check: Callable[[Any], Any] | None = None,
        key: str | None = None,
    ) -> Any: ...
    async def complete(
        self,
        system_prompt: str,
        user_prompt: str,
        *,
        output: Any = str,
        check: Callable[[Any], Any] | None = None,
        key: str | None = None,
    ) -> Any:
        """Ask the agent's model, until its answer is a valid `output` on which `check` raises no `ValueError`."""
        return await completion.complete(self._run, system_prompt, user_prompt, output, check, key)

    @overload
    async def results(self, agent: Agent[Any, Out]) -> list[Out]: ...
    @overload
    async def results(self, agent: str) -> list[Any]: ...
    async def results(self, agent: Agent[Any, Any] | str) -> list[Any]:
        """Return that agent's results so far in this task, oldest call first. A replay gets the same ones."""
        run, name = self._run, agent if isinstance(agent, str) else agent.name
        await run.worker.resolve(agent)
        entry = await run.journal.match(f"the results of {name}", "")
        found = await run.runtime.session.patiently(lambda: read_results(run.runtime.session, self.task_id, agent))
        if entry.value is None or entry.edition < run.call.edition:
            entry.value, entry.edition = " ".join(found), run.call.edition
            run.write(run.commit(), entry)
        return [found[id] for id in entry.value.split() if id in found]

    async def describe(self, agent: Agent[Any, Any] | str) -> Profile:
        """An agent's description, options and schemas as they are now. This is not recorded."""
        runtime = self._run.runtime
        return await runtime.session.patiently(lambda: runtime.directory.describe(agent))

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
        run, unmeasured = self._run, input_tokens is None or output_tokens is None
        usage = Usage(
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cached_tokens=cached_tokens,
            cost=cost,
            unmeasured=int(unmeasured),
        )
        usage = run.worker.models.price(model or run.options.model, usage)
        now = run.runtime.session.now()
        run.recorded.append(ModelAttempt(model=model, started_at=now, outcome="recorded", usage=usage))

    def block_on(self, work: Coroutine[Any, Any, _T]) -> _T:
        """From a plain function's thread, wait for one of this context's methods: `ctx.block_on(ctx.call(...))`."""
        run = self._run
        if asyncio._get_running_loop() is run.worker.loop:
            work.close()
            raise UsageError("blocking here would stop the worker's event loop: use `await` instead")

        async def pinned() -> _T:
            run.pins += 1
            try:
                return await work
            finally:
                run.pins -= 1

        return asyncio.run_coroutine_threadsafe(pinned(), run.worker.loop).result()
