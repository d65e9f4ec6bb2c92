"""Cases in a file: a table that a person has written, or a sample that `--save` has kept."""

from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any

from msgspec import Raw, ValidationError, convert, json
from reach_tables import Layout, Row, Table, layout_for, read_tables

from reach_core import UsageError
from reach_core.cli import Intake
from reach_eval.cases import Case
from reach_eval.recording import Outcome, Recording

_INPUT, _EXPECTED, _RECORDING = "input", "expected", "recording"


def save(path: Path, cases: Iterable[Case]) -> None:
    """Each line has its recording, so the file runs on an empty store. A failure has no expected result."""
    lines = []
    for case in cases:
        expected = {_EXPECTED: case.before.output} if case.before.failure is None else {}
        lines.append({_INPUT: Raw(case.input), **expected, _RECORDING: case.recording})
    path.write_bytes(json.Encoder().encode_lines(lines))


def read(path: Path, intake: Intake, output_schema: dict[str, Any]) -> list[Case]:
    """Raises `UsageError`, with the place, for the first row that is no case."""
    try:
        tables = read_tables(path, _is_header)
        if len(tables) != 1 or not _is_header(tables[0].header) or not tables[0].rows:
            raise ValueError(f"it should hold one table, with the columns `{_EXPECTED}` and `{_INPUT}` or its fields")
        reader = _Reader(tables[0], intake, output_schema)
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None
    cases = []
    for row in tables[0].rows:
        try:
            cases.append(reader.case(row))
        except (ValueError, UsageError, ValidationError) as error:
            raise UsageError(f"{path}, {row.place}: {error}") from None
    return cases


class _Reader:
    """JSON's `input` and `expected` are taken as they are. Cells are read by the agent's types, through a layout."""

    def __init__(self, table: Table, intake: Intake, output_schema: dict[str, Any]) -> None:
        self._intake = intake
        self._columns = {name.casefold(): column for column, name in enumerate(table.header)}
        self._inputs: Layout | None = None
        self._results: Layout | None = None
        has_input, is_json = _INPUT in self._columns, table.rows[0].is_json
        if not (has_input and is_json):
            is_one_column = has_input and _INPUT not in intake.schema.get("properties", ())
            not_input = [name for name in table.header if name.casefold() in (_EXPECTED, _RECORDING)]
            layout = layout_for(intake.schema, intake.parameter, _INPUT if is_one_column else None)
            self._inputs = _prepared(layout, table, without=not_input)
        if not is_json:
            self._results = _prepared(layout_for(output_schema, None, _EXPECTED), table)

    def case(self, row: Row) -> Case:
        data = json.encode(self._inputs.payload(row) if self._inputs else self._value(row, _INPUT))
        self._intake.from_json(data)
        saved = self._value(row, _RECORDING) if row.is_json else None
        recording = convert(saved, Recording) if saved else None
        before = (recording and recording.outcome()) or Outcome()
        is_expected = _EXPECTED in self._columns and row.has(self._columns[_EXPECTED])
        if is_expected:
            before.output = self._results.payload(row) if self._results else self._value(row, _EXPECTED)
            before.failure = None
        elif before.failure is None:
            raise ValueError("it has no expected result")
        return Case(row.place, data.decode(), before, recording, is_expected)

    def _value(self, row: Row, name: str) -> Any:
        return row.value(self._columns[name]) if name in self._columns else None


def _prepared(layout: Layout, table: Table, without: Container[str] = ()) -> Layout:
    layout.use_header(table.header, without)
    for row in table.rows:
        layout.study(row)
    return layout


def _is_header(cells: list[str]) -> bool:
    return any(cell.casefold() in (_EXPECTED, _RECORDING) for cell in cells)
