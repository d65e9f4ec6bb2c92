"""From what is typed, or saved in a file, to payloads that the agent will accept."""

from __future__ import annotations

import shutil
import tempfile
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from io import BufferedReader, TextIOWrapper
from json import detect_encoding
from pathlib import Path
from typing import Any, BinaryIO, cast

from msgspec import DecodeError, json

from reach_core.agents.agent import Agent
from reach_core.agents.directory import group_of
from reach_core.client.reach import Reach
from reach_core.config import Limits, suggest
from reach_core.errors import InvalidPayload, LimitExceeded, UnknownAgent, UsageError
from reach_core.protocol.codec import ANY, SchemaCheck, check_limits

_NOT_TEXT = "is not UTF-8 text, nor UTF-16 with a byte order mark: save it as UTF-8"


def stage(installed: dict[str, Agent[Any, Any]], name: str, position: int) -> Agent[Any, Any] | str:
    """The agent itself, or a pipeline's first or last one. It stays a name if its code is not here."""
    found, seen = installed.get(name, name), set()
    while isinstance(found, Agent) and found.stages and found not in seen:
        seen.add(found)
        inner = found.stages[position]
        found = installed.get(inner, inner) if isinstance(inner, str) else inner
    return found


class Intake:
    """Checks input by the type of the agent that gets it first, or by its schema if it is served elsewhere."""

    def __init__(self, name: str, first: Agent[Any, Any] | None, schema: dict[str, Any], limits: Limits) -> None:
        self._first = first
        self.schema = schema
        self.parameter = first.parameter.name if first and first.parameter else None
        """What the agent calls its input, if its code is at hand."""
        self._check = None if first else SchemaCheck(schema)
        self._limits = limits
        self._what = f"the input of {name}"

    @classmethod
    async def of(cls, reach: Reach, name: str) -> Intake:
        first = stage(reach.installed, name, 0)
        if isinstance(first, str) and (group := group_of(first, reach.installed)):
            await reach.describe(group)  # which discovers its inner agents
            first = reach.installed.get(first, first)
        if isinstance(first, Agent):
            return cls(name, first, first.input.schema(), reach.config.limits)
        profiles = {profile.name: profile for profile in await reach.overview.agents()}
        if first not in profiles:
            hint = suggest(first, profiles) or ": add its file to `apps`, install its plugin, or start its worker"
            raise UnknownAgent(f"unknown agent {first!r}{hint}")
        for _ in profiles:  # a published pipeline has no schema if it knew its first stage only by name
            if (stages := profiles[first].stages) and stages[0] in profiles:
                first = stages[0]
        return cls(name, None, profiles[first].input_schema, reach.config.limits)

    def from_nothing(self) -> None:
        parameter = self._first and self._first.parameter
        if not parameter or parameter.default is parameter.empty:
            try:
                self.from_json(b"null")
            except InvalidPayload:
                raise UsageError(f"{self._what} is missing: give INPUT, --file or --each") from None

    def from_text(self, text: str) -> Any:
        if self._takes_bytes:
            return text.encode(errors="surrogateescape")
        return self.from_json(json.encode(text) if self._is_text(text) else text.encode())

    def from_json(self, data: bytes) -> Any:
        check_limits(data or b" ", self._what, self._limits)
        try:
            value = (self._first.input if self._first else ANY).decode(data, self._what)
        except InvalidPayload as error:
            if "Invalid JSON" in str(error) and self._allows_text:
                raise InvalidPayload(f'{error} (in JSON, text has double quotes: "like this")') from None
            raise
        except UsageError:
            raise
        except Exception as error:  # pydantic passes on whatever a validator raises, other than a ValueError
            problem = f"a validator raised {type(error).__name__}: {error}"
            raise InvalidPayload(f"{self._what} is invalid: {problem}") from error
        if self._check:
            self._check(value, self._what)
        return value

    def from_file(self, file: BinaryIO) -> Any:
        if self._first and self._first.reader:
            return _read_with(self._first.reader, file)  # the file may be far larger than the payload made of it
        if self._takes_bytes:
            return self._within_limit(file.read(self._limits.payload_bytes + 1), file.name)
        with _as_text(file) as reader:
            text = reader.read(self._limits.payload_bytes + 1)
        self._to_utf8(text, file.name)
        return self.from_text(text)

    def from_lines(self, file: BinaryIO) -> Iterator[tuple[int, Any]]:
        """Yield the number and payload of each line that is not blank."""
        with _as_text(file) as reader:
            for number, line in enumerate(iter(partial(reader.readline, self._limits.payload_bytes + 2), ""), 1):
                try:
                    data = self._to_utf8(line.rstrip("\r\n"), "it")
                    if data := data.removeprefix(BOM_UTF8).strip():  # files that were joined have a mark each
                        yield number, self.from_json(data)
                except UsageError as error:
                    problem = str(error).replace(" at line 1 column ", " at column ")
                    raise UsageError(f"{file.name}, line {number}: {problem}; nothing was submitted") from error

    def _to_utf8(self, text: str, name: str) -> bytes:
        """Refuses text from `_as_text` that is damaged or too large."""
        try:
            data = text.encode()
        except UnicodeEncodeError:
            raise InvalidPayload(f"{name} {_NOT_TEXT}") from None
        return self._within_limit(data, name)

    def _within_limit(self, data: bytes, name: str) -> bytes:
        if len(data) > self._limits.payload_bytes:
            raise LimitExceeded(f"{name} is larger than limits.payload_bytes = {self._limits.payload_bytes:,}")
        return data

    def _is_text(self, text: str) -> bool:
        """Always for `str`. Where text is one of several choices, or the type is unknown, only if it is not JSON."""
        if all(choice.get("type") == "string" and not {"format", "enum"} & choice.keys() for choice in self._choices):
            return True
        if not self._allows_text or text.lstrip().startswith(("{", "[")):
            return False
        try:
            json.decode(text)
        except DecodeError:
            return True
        return False

    @property
    def _takes_bytes(self) -> bool:
        return [choice.get("format") for choice in self._choices] == ["base64url"]

    @property
    def _allows_text(self) -> bool:
        return any(choice.get("type", "string") == "string" and "oneOf" not in choice for choice in self._choices)

    @cached_property
    def _choices(self) -> list[dict[str, Any]]:
        """The schemas of the members of a union, less `None`."""
        named = self.schema.get("$defs", {})
        choices = [named.get(c.get("$ref", "").rpartition("/")[2], c) for c in self.schema.get("anyOf", [self.schema])]
        return [choice for choice in choices if choice.get("type") != "null"]


@contextmanager
def _as_text(file: BinaryIO) -> Iterator[TextIOWrapper]:
    """Bytes that are not UTF-8 come out as lone surrogates, so that the line which holds them can be named."""
    encoding = detect_encoding(cast(BufferedReader, file).peek(4))
    if encoding.endswith(("-le", "-be")):  # no mark, only a guess from a NUL, which UTF-8 text may hold too
        encoding = "utf-8"
    reader = TextIOWrapper(file, encoding, errors="surrogateescape", newline="\n")
    try:
        yield reader
    except UnicodeDecodeError:
        raise InvalidPayload(f"{file.name} {_NOT_TEXT}") from None
    finally:
        reader.detach()  # the file, which may be stdin, stays open


def _read_with(reader: Callable[[Path], Any], file: BinaryIO) -> Any:
    try:
        if Path(file.name).is_file() and file.seekable():
            return reader(Path(file.name))
        with tempfile.TemporaryDirectory() as folder:  # a reader needs a path, and a pipe can be read only once
            with (copy := Path(folder, "input")).open("wb") as target:
                shutil.copyfileobj(file, target)
            return reader(copy)
    except ValueError as error:
        raise InvalidPayload(str(error)) from error
