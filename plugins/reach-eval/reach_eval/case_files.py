"""Cases in a file: a table that a person has written, or a sample that `--save` has kept."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path
from typing import Any

from msgspec import Raw, ValidationError, convert, json
from reach_tables import Layout, Row, Table, layout_for, read_tables

from reach_core import UsageError
from reach_core.cli import Intake
from reach_eval.cases import Case
from reach_eval.expected_cells import ExpectedCells
from reach_eval.expected_results import ExpectedResults
from reach_eval.recording import Outcome, Recording
from reach_eval.result_types import ResultType

_INPUT, _EXPECTED, _RECORDING = "input", "expected", "recording"
_UNTYPED_CELL = "untyped_cell"


def save(path: Path, cases: Iterable[Case]) -> None:
    """Each line has its recording, so the file runs on an empty store. A failure has no expected result."""
    lines = []
    for case in cases:
        expected = {_EXPECTED: case.before.output} if case.before.failure is None else {}
        if case.is_untyped_cell:
            expected[_UNTYPED_CELL] = True
        lines.append({_INPUT: Raw(case.input), **expected, _RECORDING: case.recording})
    path.write_bytes(json.Encoder().encode_lines(lines))


def read(path: Path, intake: Intake, result_type: ResultType) -> list[Case]:
    """Raises `UsageError`, with the place, for the first row that is no case."""
    try:
        tables = read_tables(path, _is_header)
        if len(tables) != 1 or not _is_header(tables[0].header) or not tables[0].rows:
            raise ValueError(f"it should hold one table, with the columns `{_EXPECTED}` and `{_INPUT}` or its fields")
        reader = _Reader(tables[0], intake, result_type)
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None
    cases = []
    for row in filterfalse(reader.skips, tables[0].rows):
        try:
            cases.append(reader.case(row))
        except (ValueError, UsageError, ValidationError) as error:
            raise UsageError(f"{path}, {row.place}: {error}") from None
    return cases


class _Reader:
    """JSON's `input` is taken as it is. Cells, and every expected result, are read by the agent's types."""

    def __init__(self, table: Table, intake: Intake, result_type: ResultType) -> None:
        self._intake = intake
        if sum(name.casefold() == _EXPECTED for name in table.header) > 1:
            raise ValueError(f"several columns are named `{_EXPECTED}`; rename all but one")
        self._columns = {name.casefold(): column for column, name in enumerate(table.header)}
        self._inputs: Layout | None = None
        self._cells: ExpectedCells | None = None
        self._results = ExpectedResults(result_type)
        has_input, is_json = _INPUT in self._columns, table.rows[0].is_json
        if not (has_input and is_json):
            self._inputs = _layout_of_inputs(table, intake, has_input=has_input)
        if not is_json:
            if _EXPECTED not in self._columns:
                raise ValueError(f"it has no column `{_EXPECTED}`")
            self._cells = ExpectedCells(table, self._columns[_EXPECTED], result_type)
        for row in filter(self._has_expected, table.rows):
            with suppress(ValueError):  # `case` raises it again, for the first bad row
                self._results.study(self._as_given(row))

    def skips(self, row: Row) -> bool:
        """Whether the row holds only a workbook's formula that was filled down in a column that is not read."""
        return bool(self._inputs and self._inputs.skips(row) and not row.fault(self._columns[_EXPECTED]))

    def case(self, row: Row) -> Case:
        data = json.encode(self._inputs.payload(row) if self._inputs else self._value(row, _INPUT))
        self._intake.from_json(data)
        saved = self._value(row, _RECORDING) if row.is_json else None
        recording = convert(saved, Recording) if saved else None
        before = (recording and recording.outcome()) or Outcome()
        if is_expected := self._has_expected(row):
            before.output = self._expected(row)
            before.failure = None
        elif before.failure is None:
            hint = ": fill it in, with `null` if it is `None`" if self._cells and self._cells.takes_none else ""
            raise ValueError(f"it has no expected result{hint}")
        is_untyped_cell = self._cells.leaves_type_open if self._cells else self._value(row, _UNTYPED_CELL) is True
        return Case(row.place, data.decode(), before, recording, is_expected, is_untyped_cell)

    def _has_expected(self, row: Row) -> bool:
        return _EXPECTED in self._columns and row.has(self._columns[_EXPECTED])

    def _as_given(self, row: Row) -> Any:
        return self._cells.read(row) if self._cells else self._value(row, _EXPECTED)

    def _expected(self, row: Row) -> Any:
        given = self._as_given(row)
        is_read = self._cells and not self._cells.keeps_text and not isinstance(given, dict | list)
        return self._results.check(given) if is_read else self._results.read(given)

    def _value(self, row: Row, name: str) -> Any:
        return row.value(self._columns[name]) if name in self._columns else None


def _layout_of_inputs(table: Table, intake: Intake, *, has_input: bool) -> Layout:
    is_one_column = has_input and _INPUT not in intake.schema.get("properties", ())
    layout = layout_for(intake.schema, intake.parameter, _INPUT if is_one_column else None)
    layout.use_header(table.header, [name for name in table.header if name.casefold() in (_EXPECTED, _RECORDING)])
    for row in table.rows:
        layout.study(row)
    return layout


def _is_header(cells: list[str]) -> bool:
    return any(cell.casefold() in (_EXPECTED, _RECORDING) for cell in cells)
