"""Carrying out one call of a tool, as a step or a child.

Whatever comes of it is recorded, a refusal too. A function's step checks the arguments, calls the function and words
the result, so a replay needs nothing of today's function, which a deploy may have changed or taken away.
"""

import inspect
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, from_json, to_json, to_jsonable_python

from reach_core import CallFailed, Code, Context, Failure, InvalidPayload, LimitExceeded, Message, ToolCall, ToolUse
from reach_core.builtin.models.conversation.function_tools import Function, values_held_by
from reach_core.builtin.models.conversation.tool_reports import ToolReports
from reach_core.builtin.models.conversation.toolbox import Toolbox
from reach_core.builtin.models.output.backslashes import check_backslashes
from reach_core.builtin.models.output.faithful import Document
from reach_core.builtin.models.output.structured import Unusable, describe_errors
from reach_core.extend import Effect, digest, exchanges, time_of, watch_effects

_Recorded = dict[str, Any]


class Shared(NamedTuple):
    """What the tool calls of one exchange share."""

    ctx: Context
    toolbox: Toolbox
    opening: exchanges.Opening
    scope: str | None
    """If given, a step or a child is known by this and its arguments, whatever else a deploy changes."""
    now: Callable[[], float]


class ToolRun:
    def __init__(self, shared: Shared, reports: ToolReports, link: str, position: int, call: ToolCall) -> None:
        self.call = call
        self.result: Message | None = None
        self._ctx, self._toolbox, self._now = shared.ctx, shared.toolbox, shared.now
        self._given, self._limit = shared.opening.tools, shared.opening.max_tool_result
        self._reports, self._position = reports, position
        self._place = exchanges.place(link, position)
        self._key = shared.scope and digest([shared.scope, call.arguments])[:16]
        self._effect: Effect[Any] | None = None
        # The variables that a step's function captures count as its input. These must not, so they are kept here.
        self._arguments: Document
        self._own_name = self._problem = ""

    async def run(self) -> None:
        with watch_effects(self._mark):
            self.result = await self._carry_out()
        if self._reports.are_wanted:
            self._reports.ended(self._position, self._as_use(self.result))

    async def _carry_out(self) -> Message:
        tool = next((tool for tool in self._given if tool.name == self.call.name), None)
        if not tool:
            names = ", ".join(tool.name for tool in self._given) or "none"
            return await self._refuse(f"There is no tool {self.call.name[:100]!r}. The tools are: {names}.")
        text = self.call.arguments.strip() or "{}"
        try:
            from_json(text, allow_inf_nan=False)  # it refuses more than `json` does, such as half a surrogate pair
            check_backslashes(text)
            self._arguments = Document(text)
        except Unusable as problem:
            return await self._refuse(f"Invalid arguments: {problem}")
        except ValueError as error:
            return await self._refuse(f"The arguments are not JSON: {error}")
        if not isinstance(arguments := self._arguments.data, dict):
            return await self._refuse("The arguments must be a JSON object.")
        if tool.is_agent:
            return await self._call_agent(tool, arguments)
        return await self._call_function(tool.own_name, arguments)

    async def _refuse(self, problem: str) -> Message:
        async def refusal(name: str, arguments: object) -> _Recorded:
            return self._record(self._problem, is_error=True)

        self._problem = problem
        return await self._step("that refuses a tool call", refusal, self.call.name, self.call.arguments)

    async def _step(self, name: str, function: Function, *inputs: object) -> Message:
        function.__qualname__ = name
        recorded = await self._ctx.step(function, *inputs, key=self._key, output=_Recorded)
        return exchanges.recall_result(self.call, recorded)

    # Agents.

    async def _call_agent(self, tool: exchanges.GivenTool, arguments: dict[str, Any]) -> Message:
        payload: Any = arguments
        if tool.payload_argument:
            if unknown := arguments.keys() - {tool.payload_argument}:
                return await self._refuse(f"Invalid arguments: {min(unknown)}: there is only {tool.payload_argument}")
            payload = arguments.get(tool.payload_argument)
        try:
            self._toolbox.check_payload(tool.own_name, payload, self._arguments)
        except ValidationError as error:
            return await self._refuse(_invalid(error))
        agent = self._toolbox.agent(tool.own_name)
        try:
            payload = self._toolbox.as_input(tool.own_name, self._arguments.as_written(payload))
            value = await self._ctx.call(agent, payload, key=self._key)
        except (InvalidPayload, LimitExceeded) as error:
            if self._effect:  # the payload was accepted, so this is about the result or the task
                raise
            problem = f"Invalid arguments: {error}"
        except CallFailed as error:
            if error.code == Code.BUG:  # which fails the call if a function has it, too
                raise
            return exchanges.failure(self.call, error.code, error.reason, self._limit)
        else:
            plain = to_jsonable_python(value, by_alias=False, bytes_mode="base64")
            return exchanges.result(self.call, plain, self._limit)
        return await self._refuse(problem)

    # Functions.

    async def _call_function(self, name: str, arguments: dict[str, Any]) -> Message:
        function, self._own_name = self._toolbox.function(name), name

        def in_thread(arguments: object) -> Any:
            return self._invoke()

        async def on_loop(arguments: object) -> Any:
            outcome = self._invoke()
            return await outcome if inspect.isawaitable(outcome) else outcome

        step = on_loop if inspect.iscoroutinefunction(function) else in_thread
        # As the step's defaults, these count as its input one by one, except for resources and what has no JSON form.
        step.__kwdefaults__ = values_held_by(function) if function else {}
        return await self._step(name, step, arguments)

    def _invoke(self) -> _Recorded | Awaitable[_Recorded]:
        if (function := self._toolbox.function(self._own_name)) is None:
            return self._record("This tool is no longer available.", is_error=True)
        signature, started = self._toolbox.signature(self._own_name, function), monotonic()
        try:
            bound = signature.bind(function, self._ctx, self._arguments)
        except ValidationError as error:
            return self._record(_invalid(error), is_error=True)

        def ended(value: Any) -> _Recorded:
            assert self._effect
            if seconds := round(monotonic() - started, 4):
                self._effect.state[exchanges.SECONDS] = seconds
            if isinstance(value, Failure):
                return self._record(str(value), is_error=True)
            try:
                return self._record(signature.as_json(value))
            except (PydanticSerializationError, UnicodeError) as error:
                raise InvalidPayload(f"the result of the tool {self.call.name} has no JSON form: {error}") from None

        async def awaited(work: Awaitable[Any]) -> _Recorded:
            try:
                return ended(await work)
            except Failure as failure:
                return ended(failure)

        try:
            value = bound()
        except Failure as failure:
            value = failure
        return awaited(value) if inspect.isawaitable(value) else ended(value)

    def _record(self, value: Any, *, is_error: bool = False) -> _Recorded:
        result = exchanges.result(self.call, value, self._limit, is_error=is_error)
        recorded = exchanges.record_message(result)
        if result.files and len(to_json(recorded)) > self._ctx.config.limits.payload_bytes:
            return self._record(f"{result.text}\n[The files are too large, and are left out.]")
        return recorded

    # Telling others.

    def _mark(self, effect: Effect[Any]) -> None:
        """Note in the step's or the child's entry which call it carries out."""
        self._effect = effect
        if effect.state.get(exchanges.PLACE) != self._place:
            effect.state[exchanges.PLACE] = self._place
            if not effect.is_new:  # after an operator's action, a new reply may ask for what an old one did
                effect.save_soon()

    def _as_use(self, result: Message) -> ToolUse:
        effect = self._effect
        assert effect
        started_at = time_of(effect.child or effect.id)
        return ToolUse(
            id=self.call.id,
            name=self.call.name,
            arguments=self.call.arguments,
            result=result.text,
            is_error=result.is_error,
            files=[file.name for file in result.files],
            started_at=started_at,
            duration=self._now() - started_at if effect.child else effect.state.get(exchanges.SECONDS, 0),
            message_id=effect.child,
        )


def _invalid(error: ValidationError) -> str:
    return f"Invalid arguments: {describe_errors(error, whole='the value')}"
