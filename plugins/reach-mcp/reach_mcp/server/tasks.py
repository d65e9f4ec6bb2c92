"""The tasks extension, which the SDK does not implement: a call returns a handle at once, and the client polls."""

from datetime import UTC, datetime
from typing import Any

from mcp import MCPError, Method, types
from mcp.server import Server, ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, Field

from reach_core import Code, InvalidPayload, Reach, State, Task, TaskStatus
from reach_mcp.server.handles import CALLER, Handles
from reach_mcp.server.progress import describe
from reach_mcp.server.questions import Question, can_fill_forms, open_questions

EXTENSION = "io.modelcontextprotocol/tasks"
_POLL_EVERY_MS = 500


class TaskParams(types.RequestParams):
    task_id: str


class UpdateParams(TaskParams):
    input_responses: dict[str, Any] = Field({})


def supports_tasks(ctx: ServerRequestContext[Any]) -> bool:
    capabilities = ctx.session.client_capabilities
    declared = (capabilities.extensions if capabilities else None) or {}
    return EXTENSION in declared and ctx.protocol_version in MODERN_PROTOCOL_VERSIONS


class TasksExtension:
    def __init__(self, reach: Reach, handles: Handles, *, ask_caller: bool) -> None:
        self._reach = reach
        self._handles = handles
        self._ask_caller = ask_caller

    def add_to(self, server: Server[Any]) -> None:
        server.extensions[EXTENSION] = {}
        handlers: list[tuple[str, type[TaskParams], Any]] = [
            ("tasks/get", TaskParams, self._get),
            ("tasks/update", UpdateParams, self._update),
            ("tasks/cancel", TaskParams, self._cancel),
        ]
        for name, params, handler in handlers:
            server.add_method(Method(name, params, types.Result, name_param="taskId"), handler)

    async def created(self, handle: str, task: Task[Any]) -> dict[str, Any]:
        return {"resultType": "task", **_working(handle, await task.status())}

    async def _get(self, ctx: ServerRequestContext[Any], params: TaskParams) -> dict[str, Any]:
        task = await self._find(ctx, params)
        status = await task.status()
        reply = _working(params.task_id, status)
        if status.state is State.CANCELLED and not await self._was_denied(task):
            return reply | {"status": "cancelled"}
        if status.ended_at is not None:
            return reply | {"status": "completed", "result": _wire(await self._handles.result(params.task_id, task))}
        if status.state is State.MANUAL_REVIEW and (questions := await self._questions(ctx, task)):
            return reply | {"status": "input_required", "inputRequests": {q.id: _wire(q.request()) for q in questions}}
        return reply

    async def _update(self, ctx: ServerRequestContext[Any], params: UpdateParams) -> dict[str, Any]:
        """A response to anything but an open question of this task is ignored."""
        for question in await self._questions(ctx, await self._find(ctx, params)):
            if question.id in params.input_responses:
                try:
                    await question.settle(types.ElicitResult.model_validate(params.input_responses[question.id]))
                except InvalidPayload as error:
                    raise MCPError(types.INVALID_PARAMS, str(error)) from None
        return {}

    async def _cancel(self, ctx: ServerRequestContext[Any], params: TaskParams) -> dict[str, Any]:
        await (await self._find(ctx, params)).cancel(by=CALLER)
        return {}

    async def _find(self, ctx: ServerRequestContext[Any], params: TaskParams) -> Task[Any]:
        if not supports_tasks(ctx):
            needed: dict[str, Any] = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
            raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, f"This needs the extension {EXTENSION}.", needed)
        return await self._handles.find(params.task_id)

    async def _questions(self, ctx: ServerRequestContext[Any], task: Task[Any]) -> list[Question]:
        if self._ask_caller and can_fill_forms(ctx):
            return await open_questions(self._reach, task)
        return []

    async def _was_denied(self, task: Task[Any]) -> bool:
        """An operator's refusal is the tool's answer, which the caller's model should get to read."""
        return (await self._reach.call(task.id)).call.history[-1].code == Code.DISCARDED


def _working(handle: str, status: TaskStatus) -> dict[str, Any]:
    return {
        "taskId": handle,
        "status": "working",
        "statusMessage": describe(status),
        "createdAt": _timestamp(status.created_at),
        "lastUpdatedAt": _timestamp(status.ended_at or status.created_at),
        "ttlMs": None,  # an unfinished task is never deleted
        "pollIntervalMs": _POLL_EVERY_MS,
    }


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _wire(model: BaseModel) -> dict[str, Any]:
    """The SDK converts only its own methods' results to the protocol's JSON, so these are converted here."""
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)
