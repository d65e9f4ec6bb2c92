"""A command in any language as an agent. No shell is involved, so a payload is only ever data."""

import json
import os
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, WithJsonSchema, field_validator
from pydantic_core import to_json

from reach_core import Agent, Context, Settings
from reach_core.extend import service
from reach_gateway.errors import OldCodeError
from reach_gateway.loops import background_loop, run_on
from reach_gateway.model_access import ModelAccess
from reach_gateway.processes import Process, run_process
from reach_gateway.templates import Part, Template
from reach_gateway.values import as_plain

_STDERR_IN_REASON = 1500


class CommandSettings(Settings):
    input: Literal["text", "json"] = "text"
    """How a payload that is a string or bytes goes to stdin. Any other goes as JSON."""
    output: Literal["text", "json"] = "text"
    encoding: str = "utf-8"
    cwd: Path = Path()
    env: dict[str, str] = {}  # noqa: RUF012
    ignore_keys: list[str] = []  # noqa: RUF012
    """Keys that a payload may have although no field takes them."""

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError("Python knows no such text encoding") from None
        return encoding


class Command:
    def __init__(self, parts: list[Part], settings: CommandSettings, *, has_model: bool) -> None:
        self._template = Template(parts, settings.ignore_keys)
        self._settings = settings
        self._has_model = has_model

    def agent(self, name: str, options: dict[str, Any]) -> Agent[Any, Any]:
        template, settings = self._template, self._settings
        payload_type: Any = Any
        if template.fields:
            payload_type = Annotated[Any, AfterValidator(self._check), WithJsonSchema(template.schema())]
        return Agent(
            self._run,
            name=name,
            input=payload_type,
            output=str if settings.output == "text" else Any,
            reader=None if template.fields or settings.input == "json" else self._read,
            source=f"{template}\n{settings.model_dump_json(exclude={'env', 'ignore_keys'})}",
            **{"description": f"Runs {Path(template.program).name}", **options},
        )

    async def _run(self, ctx: Context, payload: Any) -> Any:
        settings, program = self._settings, self._template.program
        arguments = self._template.fill(payload)
        folder = ctx.config.root / settings.cwd
        limit = ctx.config.limits.payload_bytes
        async with self._environment(ctx) as environment:
            try:
                # Not on the worker's loop: uvloop starts a process by a full fork, and stands still meanwhile.
                running = run_process(arguments, self._stdin(payload), folder, environment, limit)
                ended = await run_on(background_loop("reach-commands"), running)
            except OSError as error:
                raise OldCodeError(f"cannot start {program} in {folder}: {error.strerror}") from error
        if ended.overflowed:
            raise OldCodeError(f"{program} wrote more than limits.payload_bytes = {limit:,}, and was stopped")
        return self._result(ended)

    def _environment(self, ctx: Context) -> AbstractAsyncContextManager[dict[str, str] | None]:
        """`None` stands for the worker's variables."""
        if not (self._has_model or self._settings.env):
            return nullcontext()
        environment = {**os.environ, **self._settings.env}
        return service(ctx, ModelAccess).lend(ctx, environment) if self._has_model else nullcontext(environment)

    def _result(self, ended: Process) -> Any:
        settings, program = self._settings, self._template.program
        if ended.status:
            how = f"exited with status {ended.status}" if ended.status > 0 else f"was ended by signal {-ended.status}"
            stderr = ended.stderr.decode(settings.encoding, "replace").strip()[-_STDERR_IN_REASON:]
            raise OldCodeError(f"{program} {how}: {stderr}" if stderr else f"{program} {how}")
        try:
            text = ended.stdout.decode(settings.encoding)
            return json.loads(text.removeprefix("\N{BYTE ORDER MARK}")) if settings.output == "json" else text
        except UnicodeDecodeError as error:
            raise OldCodeError(f"{program} ran, but its output is not {settings.encoding}: set `encoding`") from error
        except ValueError as error:
            raise OldCodeError(f"{program} ran, but its output is not JSON: {error}") from error

    def _read(self, file: Path) -> str:
        """`--file` reaches stdin as it is, whether or not it looks like JSON."""
        return file.read_bytes().decode(self._settings.encoding)

    def _check(self, payload: Any) -> Any:
        self._template.fill(as_plain(payload))
        return payload

    def _stdin(self, payload: Any) -> bytes:
        if self._template.fields or payload is None:
            return b""
        if isinstance(payload, bytes) and self._settings.input == "text":
            return payload
        if isinstance(payload, str) and self._settings.input == "text":
            return payload.encode(self._settings.encoding)
        return f"{to_json(payload, bytes_mode='base64').decode()}\n".encode(self._settings.encoding)
