"""A command in any language as an agent. No shell is involved, so a payload is only ever data."""

import json
import os
import re
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, WithJsonSchema, field_validator
from pydantic_core import to_json, to_jsonable_python

from reach_core import Agent, Context, Settings, UsageError
from reach_gateway.isolation import OldCodeError
from reach_gateway.loops import background_loop, run_on
from reach_gateway.processes import run_process

_FIELD = re.compile(r"\{(\{[^\W\d]\w*\})\}|\{([^\W\d]\w*)\}")
"""`{{name}}`, which stands for the text `{name}`, or a field. Any other brace is text."""
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "fish"}
_STDERR_IN_REASON = 1500


class CommandSettings(Settings):
    input: Literal["text", "json"] = "text"
    """How a payload that is a string goes to stdin. Any other goes as JSON."""
    output: Literal["text", "json"] = "text"
    encoding: str = "utf-8"
    cwd: Path = Path()
    env: dict[str, str] = {}  # noqa: RUF012

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError("Python knows no such text encoding") from None
        return encoding


class Command:
    def __init__(self, template: list[str], settings: CommandSettings) -> None:
        if not template or _fields(template[0]):
            raise UsageError("a command begins with its program, which cannot come from the payload")
        for position, flag in enumerate(template[:-1]):
            in_shell = any(Path(word).name in _SHELLS for word in template[:position])
            if in_shell and re.fullmatch(r"-[a-z]*c", flag) and (names := _fields(template[position + 1])):
                raise UsageError(
                    f"the shell would run {{{names[0]}}} as code: pass it as an argument, as in "
                    f"""["sh", "-c", 'echo "$1"', "sh", "{{{names[0]}}}"], or write {{{{{names[0]}}}}} for the text"""
                )
        self._template = template
        self._settings = settings
        self._fields = list(dict.fromkeys(name for word in template for name in _fields(word)))

    def agent(self, name: str, options: dict[str, Any]) -> Agent[Any, Any]:
        schema: dict[str, Any] = {"properties": {field: {} for field in self._fields}, "required": self._fields}
        if len(self._fields) > 1:
            schema["type"] = "object"
        return Agent(
            self._run,
            name=name,
            input=Annotated[Any, AfterValidator(self._check), WithJsonSchema(schema)] if self._fields else Any,
            output=str if self._settings.output == "text" else Any,
            reader=None if self._fields or self._settings.input == "json" else self._read,
            source=f"{shlex.join(self._template)}\n{self._settings.model_dump_json(exclude={'env'})}",
            **{"description": f"Runs {Path(self._template[0]).name}", **options},
        )

    async def _run(self, ctx: Context, payload: Any) -> Any:
        settings, program = self._settings, self._template[0]
        arguments, limit = self._arguments(payload), ctx.config.limits.payload_bytes
        folder, environment = ctx.config.root / settings.cwd, {**os.environ, **settings.env} if settings.env else None
        try:
            # Not on the worker's loop: uvloop starts a process by a full fork, and stands still meanwhile.
            running = run_process(arguments, self._stdin(payload), folder, environment, limit)
            ended = await run_on(background_loop("reach-commands"), running)
        except OSError as error:
            raise OldCodeError(f"cannot start {program} in {folder}: {error.strerror}") from error
        if ended.overflowed:
            raise OldCodeError(f"{program} wrote more than limits.payload_bytes = {limit:,}, and was stopped")
        if ended.status:
            how = f"exited with status {ended.status}" if ended.status > 0 else f"was ended by signal {-ended.status}"
            stderr = ended.stderr.decode(settings.encoding, "replace").strip()[-_STDERR_IN_REASON:]
            raise OldCodeError(f"{program} {how}" + f": {stderr}" * bool(stderr))
        try:
            text = ended.stdout.decode(settings.encoding)
            return json.loads(text) if settings.output == "json" else text
        except UnicodeDecodeError as error:
            raise OldCodeError(f"{program} ran, but its output is not {settings.encoding}: set `encoding`") from error
        except ValueError as error:
            raise OldCodeError(f"{program} ran, but its output is not JSON: {error}") from error

    def _read(self, file: Path) -> str:
        """`--file` reaches stdin as it is, whether or not it looks like JSON."""
        return file.read_bytes().decode(self._settings.encoding)

    def _check(self, payload: Any) -> Any:
        self._arguments(to_jsonable_python(payload, bytes_mode="base64"))
        return payload

    def _stdin(self, payload: Any) -> bytes:
        if self._fields or payload is None:
            return b""
        as_it_is = isinstance(payload, str) and self._settings.input == "text"
        return (payload if as_it_is else to_json(payload).decode() + "\n").encode(self._settings.encoding)

    def _arguments(self, payload: Any) -> list[str]:
        values, arguments = self._values(payload), []
        for word in self._template:
            # One pass, so that braces in a value are never read as a field.
            arguments.append(_FIELD.sub(lambda found: found[1] or values[found[2]], word))
            if (
                arguments[-1].startswith("-")
                and not word.startswith("-")
                and "--" not in self._template[: len(arguments)]
            ):
                raise ValueError(
                    f"{word} begins with '-', and would be read as an option; "
                    f'the command can allow that with "--" before it, or as "--option={word}"'
                )
        return arguments

    def _values(self, payload: Any) -> dict[str, str]:
        if len(self._fields) == 1 and not isinstance(payload, dict):
            # The last line break of another command's output is no part of the value.
            payload = {self._fields[0]: payload.rstrip("\r\n") if isinstance(payload, str) else payload}
        if missing := [name for name in self._fields if not isinstance(payload, dict) or payload.get(name) is None]:
            raise ValueError(f"it should be an object with a value for {', '.join(missing)}, which the command uses")
        values = {name: v if isinstance(v := payload[name], str) else to_json(v).decode() for name in self._fields}
        if any("\0" in value for value in values.values()):
            raise ValueError("an argument cannot hold a NUL character")
        return values


def _fields(word: str) -> list[str]:
    return [name for _, name in _FIELD.findall(word) if name]
