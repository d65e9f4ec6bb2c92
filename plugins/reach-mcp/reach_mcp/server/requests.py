"""Answers `tools/list` and `tools/call`. Each call is a task like any other, with a trace, retries and review."""

import asyncio
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from reach_core import Reach, ReachError, StoreUnavailable, Task
from reach_mcp.content import tool_error
from reach_mcp.server.handles import CALLER, Handles
from reach_mcp.server.progress import Progress
from reach_mcp.server.questions import Question, can_fill_forms, next_questions, open_questions
from reach_mcp.server.tasks import TasksExtension, supports_tasks
from reach_mcp.server.tools import AgentTool

_Request = ServerRequestContext[Any]
_Reply = types.CallToolResult | types.InputRequiredResult
_TRIES_TO_ANSWER = 3


class AgentServer:
    def __init__(self, reach: Reach, tools: dict[str, AgentTool], *, token: str, ask_caller: bool) -> None:
        self._reach = reach
        self._tools = tools
        self._ask_caller = ask_caller
        self._handles = Handles(reach, tools, token)
        self._tasks = TasksExtension(reach, self._handles, ask_caller=ask_caller)
        self._waiting = 0
        self.server: Server[Any] = Server(
            "agent-reach", version=version("reach-mcp"), on_list_tools=self._list_tools, on_call_tool=self._call_tool
        )
        self._tasks.add_to(self.server)

    async def drain(self, seconds: float) -> None:
        """Give the requests that wait for a task up to that long."""
        with anyio.move_on_after(seconds):
            while self._waiting:
                await asyncio.sleep(0.05)

    async def _list_tools(self, ctx: _Request, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[tool.listing for tool in self._tools.values()])

    async def _call_tool(self, ctx: _Request, params: types.CallToolRequestParams) -> Any:
        if not (tool := self._tools.get(params.name)):
            raise MCPError(types.INVALID_PARAMS, f"There is no tool {params.name[:128]!r}.")
        try:
            if params.request_state:
                return await self._resume(ctx, params.request_state, params.input_responses or {})
            payload = tool.payload(params.arguments or {})
            with anyio.CancelScope(shield=True):  # or a task could be stored that nobody knows of, to cancel it
                handle, task = await self._handles.submit(params.name, payload)
            if supports_tasks(ctx):
                return await self._tasks.created(handle, task)
            return await self._wait(ctx, handle, task)
        except ReachError as error:
            return tool_error(str(error))

    async def _resume(self, ctx: _Request, handle: str, replies: dict[str, Any]) -> _Reply:
        """The client repeats its call, with its answers to the questions that the last one ended with."""
        task = await self._handles.find(handle)
        unanswered = []
        for question in await open_questions(self._reach, task) if self._may_ask(ctx) else []:
            reply = replies.get(question.id)
            if isinstance(reply, types.ElicitResult) and not await question.try_to_settle(reply):
                unanswered.append(question)
        return _input_required(handle, unanswered) if unanswered else await self._wait(ctx, handle, task)

    async def _wait(self, ctx: _Request, handle: str, task: Task[Any]) -> _Reply:
        """A request that is cancelled, or loses its connection, takes its task with it: nobody could get the result."""
        self._waiting += 1
        try:
            if (ctx.meta or {}).get("progress_token") is None:
                return await self._reply(ctx, handle, task)
            progress = Progress(ctx.session, task)
            async with progress.reporting():
                reply = await self._reply(ctx, handle, task)
                if isinstance(reply, types.CallToolResult):
                    await progress.catch_up()
                return reply
        except asyncio.CancelledError:
            with anyio.CancelScope(shield=True), suppress(StoreUnavailable):
                await task.cancel(by=CALLER)
            raise
        finally:
            self._waiting -= 1

    async def _reply(self, ctx: _Request, handle: str, task: Task[Any]) -> _Reply:
        """From 2026-07-28 a question ends the request. Before that, it is a request of the server's own."""
        if self._may_ask(ctx):
            if ctx.protocol_version not in MODERN_PROTOCOL_VERSIONS:
                await self._elicit_until_ended(ctx, task)
            elif questions := await next_questions(self._reach, task, besides=set()):
                return _input_required(handle, questions)
        return await self._handles.result(handle, task)

    async def _elicit_until_ended(self, ctx: _Request, task: Task[Any]) -> None:
        asked: set[str] = set()
        async with anyio.create_task_group() as forms:
            while questions := await next_questions(self._reach, task, besides=asked):
                for question in questions:
                    asked.add(question.id)
                    forms.start_soon(_elicit, ctx, question)
            forms.cancel_scope.cancel()

    def _may_ask(self, ctx: _Request) -> bool:
        return self._ask_caller and can_fill_forms(ctx)


async def _elicit(ctx: _Request, question: Question) -> None:
    """If the client cannot show the form, or gives no answer that fits, the question stays with the operators."""
    with suppress(MCPError, StoreUnavailable):
        for _ in range(_TRIES_TO_ANSWER):
            reply = await ctx.session.elicit_form(question.text, question.form, ctx.request_id)
            if await question.try_to_settle(reply):
                break


def _input_required(handle: str, questions: list[Question]) -> types.InputRequiredResult:
    """The client sends `request_state` back. It needs no signature, since a handle cannot be guessed."""
    return types.InputRequiredResult(input_requests={q.id: q.request() for q in questions}, request_state=handle)
