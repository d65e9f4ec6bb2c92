"""A table as a CSV file, an Excel workbook or JSON lines, in which text stays text."""

import csv
import json
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any
from uuid import uuid4

from xlsxwriter import Workbook  # type: ignore[import-untyped]

Cell = str | int | float | bool | list[Any] | dict[str, Any] | None

ENDINGS = (".csv", ".xlsx", ".jsonl")
EXCEL_ROWS = 1_048_576
EXCEL_CELL_CHARACTERS = 32_767
EXCEL_DIGITS = 15

_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
_NEGATIVE_NUMBER = re.compile(r"-[.,]?[0-9][0-9.,'’ \xa0\u202f]*(?:[eE][+-]?[0-9]+)?")


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Write the whole file or none of it, a row at a time. The name's ending picks the format."""
    write = {".csv": _write_csv, ".xlsx": _write_workbook, ".jsonl": _write_lines}.get(path.suffix.lower())
    if not write:
        raise ValueError(f"cannot write {path.name}: its name must end in .csv, .xlsx or .jsonl")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid4().hex}.tmp")
    try:
        write(draft, header, rows)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _write_lines(path: Path, header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    if len(set(header)) < len(header):
        raise ValueError("in JSON lines, each column needs a name of its own")
    with path.open("w", encoding="utf-8", newline="") as file:
        for row in rows:
            file.write(json.dumps(dict(zip(header, row, strict=True)), ensure_ascii=False) + "\n")


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    # Without a byte order mark, Excel reads the file in the system's code page.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(map(_without_formula, map(_flat, row)) for row in chain([header], rows))


def _flat(cell: Cell) -> str | float | None:
    """What a spreadsheet has no cell for, or would round, becomes text."""
    is_long_number = isinstance(cell, int) and abs(cell) >= 10**EXCEL_DIGITS
    return json.dumps(cell, ensure_ascii=False) if isinstance(cell, bool | list | dict) or is_long_number else cell


def _without_formula(cell: Cell) -> Cell:
    """CSV has no types, so only an apostrophe keeps a spreadsheet from running such text. A number runs nothing."""
    if not isinstance(cell, str) or _NEGATIVE_NUMBER.fullmatch(cell):
        return cell
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell


def _write_workbook(path: Path, header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    with path.open("wb") as file, Workbook(file, {"constant_memory": True, "nan_inf_to_errors": True}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.freeze_panes(1, 0)
        sheet.set_row(0, None, workbook.add_format({"bold": True}))
        for number, row in enumerate(chain([header], rows)):
            if number >= EXCEL_ROWS:
                raise ValueError(f"a sheet holds at most {EXCEL_ROWS:,} rows; write a .csv file instead")
            for column, cell in enumerate(map(_flat, row)):
                if isinstance(cell, int | float):
                    sheet.write_number(number, column, cell)
                elif cell and len(cell) > EXCEL_CELL_CHARACTERS:
                    raise ValueError(
                        f"row {number + 1}, column {column + 1}: a cell holds at most"
                        f" {EXCEL_CELL_CHARACTERS:,} characters; write a .csv file instead"
                    )
                elif cell:
                    sheet.write_string(number, column, cell)
