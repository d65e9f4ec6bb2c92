"""Where cases come from: a sample of the live store, or a file."""

from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import Any

from msgspec import Raw, ValidationError, convert, json
from reach_tables import Row, Table, read_tables

from reach_core import Agent, Call, NotFound, Reach, UsageError
from reach_core.cli import Intake
from reach_core.extend import Host, first_id_at, keys
from reach_eval.recording import Outcome, Recording, read_recording

_PAGE = 500
_INPUT, _EXPECTED, _RECORDING = "input", "expected", "recording"


@dataclass(frozen=True)
class Case:
    name: str
    """Where a person finds it: a call's id, or a place in a file."""
    input: str
    """As JSON text."""
    before: Outcome
    recording: Recording | None = None
    is_expected: bool = False
    """Whether `before` is the right result, and not only an earlier one."""


async def sample(
    reach: Reach, target: Agent[Any, Any], size: int, since: datetime | None, version: str | None
) -> list[Case]:
    """Calls that have an outcome, oldest first. The choice is random, and the same each time for the same calls."""
    cases: list[Case] = []
    async for call in _shuffled_calls(Host(reach), since):
        if _is_call_to(target, call) and call.attempts and version in (None, call.version):
            with suppress(NotFound):  # retention has just deleted it
                recording = await read_recording(reach, call, with_route=bool(target.stages))
                if before := recording.outcome():
                    cases.append(Case(call.message_id, recording.chain[0].input, before, recording))
        if len(cases) == size:
            break
    return sorted(cases, key=lambda case: case.name)


def choose(cases: list[Case], size: int) -> list[Case]:
    chosen = {case.name for case in sorted(cases, key=lambda case: _lot(case.name))[:size]}
    return [case for case in cases if case.name in chosen]


def save(path: Path, cases: Iterable[Case]) -> None:
    """Each line has its recording, so the file needs no store."""
    lines = ({_INPUT: Raw(case.input), _EXPECTED: case.before.output, _RECORDING: case.recording} for case in cases)
    path.write_bytes(json.Encoder().encode_lines(lines))


async def read(reach: Reach, target: Agent[Any, Any], path: Path) -> list[Case]:
    """Raises `UsageError`, with the place, for the first row that is no case."""
    intake = await Intake.of(reach, target.name)
    try:
        tables = read_tables(path, lambda cells: _EXPECTED in map(str.casefold, cells))
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None
    if len(tables) != 1 or _EXPECTED not in map(str.casefold, tables[0].header) or not tables[0].rows:
        raise UsageError(f"{path} should hold one table of cases, with `{_EXPECTED}` and `{_INPUT}` or its fields")
    [table], cases = tables, []
    for row in table.rows:
        try:
            cases.append(_as_case(table, row, intake))
        except (UsageError, ValidationError) as error:
            raise UsageError(f"{path}, {row.place}: {error}") from None
    return cases


def _as_case(table: Table, row: Row, intake: Intake) -> Case:
    columns = {name.casefold(): column for column, name in enumerate(table.header)}
    is_json, expected = table.form.startswith("JSON"), row.value(columns.pop(_EXPECTED))
    saved = row.value(columns.pop(_RECORDING)) if is_json and _RECORDING in columns else None
    recording = convert(saved, Recording) if saved else None

    if _INPUT not in columns:
        fields = {name.casefold(): name for name in intake.schema.get("properties", ())}
        payload = {fields.get(name, table.header[c]): row.value(c) for name, c in columns.items() if row.cell(c)}
        data = json.encode(payload)
    elif is_json:
        data = json.encode(row.value(columns[_INPUT]))
    else:
        cell = row.cell(columns[_INPUT])
        data = json.encode(typed) if isinstance(typed := intake.from_text(cell), str) else cell.encode()
    intake.from_json(data)

    before = (recording and recording.outcome()) or Outcome()
    if before.failure is not None and expected is None:  # it was saved as a failure, and nobody has said what is right
        return Case(row.place, data.decode(), before, recording)
    before.output, before.failure = expected, None
    return Case(row.place, data.decode(), before, recording, is_expected=True)


def _is_call_to(target: Agent[Any, Any], call: Call) -> bool:
    if target.stages:
        return call.called == target.name and not call.predecessor
    return call.agent == target.name


async def _shuffled_calls(host: Host, since: datetime | None) -> AsyncIterator[Call]:
    ids = [first_id_at(since.timestamp()) if since else ""]
    while page := await host.store.scan(keys.MESSAGES, after=ids[-1], limit=10 * _PAGE):
        ids += page
    ids = sorted(ids[1:], key=_lot)
    for start in range(0, len(ids), _PAGE):
        for stored in await host.store.pick([(keys.call(id), keys.CALL) for id in ids[start : start + _PAGE]]):
            if stored:
                yield json.decode(stored, type=Call)


def _lot(name: str) -> bytes:
    return sha256(name.encode()).digest()
