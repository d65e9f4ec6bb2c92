"""A table as a CSV file or an Excel workbook, in which text stays text."""

import csv
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from uuid import uuid4

from xlsxwriter import Workbook  # type: ignore[import-untyped]

Cell = str | int | float | None

EXCEL_ROWS = 1_048_576
EXCEL_CELL_CHARACTERS = 32_767

_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Write the whole file or none of it, a row at a time. The name's ending, `.csv` or `.xlsx`, picks the format."""
    write = {".csv": _write_csv, ".xlsx": _write_workbook}.get(path.suffix.lower())
    if not write:
        raise ValueError(f"cannot write {path.name}: its name must end in .csv or .xlsx")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid4().hex}.tmp")
    try:
        write(draft, chain([header], rows))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _write_csv(path: Path, rows: Iterable[Sequence[Cell]]) -> None:
    # Without a byte order mark, Excel reads the file in the system's code page.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_without_formula, row) for row in rows)


def _without_formula(cell: Cell) -> Cell:
    """CSV has no types, so only an apostrophe keeps a spreadsheet from running such text."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) else cell


def _write_workbook(path: Path, rows: Iterable[Sequence[Cell]]) -> None:
    with path.open("wb") as file, Workbook(file, {"constant_memory": True, "nan_inf_to_errors": True}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.freeze_panes(1, 0)
        sheet.set_row(0, None, workbook.add_format({"bold": True}))
        for number, row in enumerate(rows):
            if number >= EXCEL_ROWS:
                raise ValueError(f"a sheet holds at most {EXCEL_ROWS:,} rows; write a .csv file instead")
            for column, cell in enumerate(row):
                if isinstance(cell, int | float):
                    sheet.write_number(number, column, cell)
                elif cell and len(cell) > EXCEL_CELL_CHARACTERS:
                    raise ValueError(
                        f"row {number + 1}, column {column + 1}: a cell holds at most"
                        f" {EXCEL_CELL_CHARACTERS:,} characters; write a .csv file instead"
                    )
                elif cell:
                    sheet.write_string(number, column, cell)
