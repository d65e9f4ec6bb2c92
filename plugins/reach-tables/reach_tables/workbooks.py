"""Excel and OpenDocument workbooks."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import BinaryIO, NamedTuple
from zipfile import BadZipFile

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from reach_tables.bodies import scan_from
from reach_tables.formulas import Formulas, evident_text
from reach_tables.headers import find_header, refuse_second_header
from reach_tables.rows import IsHeader, IsNote, Row, Scan


class _Uncalculated(NamedTuple):
    formula: str


_UNUSUAL = frozenset({bool, CellError, _Uncalculated})


def read_workbook(file: BinaryIO, is_header: IsHeader, is_note: IsNote | None) -> Iterator[Scan]:
    """A table for each visible sheet that has a header."""
    try:
        with CalamineWorkbook.from_filelike(file) as workbook:
            formulas = Formulas(file)
            for sheet in workbook.sheets_metadata:
                if sheet.visible != SheetVisibleEnum.Visible or sheet.typ != SheetTypeEnum.WorkSheet:
                    continue
                grid = _grid(workbook, sheet.name, formulas)
                rows = [_row(f"{sheet.name} row {number}", cells) for number, cells in enumerate(grid, 1)]
                if (start := find_header(rows, is_header)) is not None:
                    refuse_second_header(rows[start:], is_header)
                    yield scan_from(partial(islice, rows, start, None), f"sheet {sheet.name}", is_note)
    except (CalamineError, BadZipFile) as error:
        raise ValueError(f"the file cannot be read as a workbook: {error}") from None


def _grid(workbook: CalamineWorkbook, name: str, formulas: Formulas) -> list[list[object]]:
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
    values = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
    grid: list[list[object]] = [list(cells) for cells in values]
    if found := formulas.in_sheet(name):
        _extend(grid, height=1 + max(row for row, _ in found), width=1 + max(column for _, column in found))
    unsaved = {at: formula for at, formula in found.items() if not formulas.is_result(grid[at[0]][at[1]])}
    for (row, column), formula in unsaved.items():
        grid[row][column] = _Uncalculated(formula)
    _fill_in_evident_text(grid, unsaved)
    return grid


def _fill_in_evident_text(grid: list[list[object]], formulas: dict[tuple[int, int], str]) -> None:
    """A link that repeats its label in a row without values was filled down too far, and so stays a formula."""
    labels: set[tuple[int, str]] = set()
    copied_links: list[tuple[int, int, str]] = []
    for (row, column), formula in sorted(formulas.items()):
        if (text := evident_text(formula)) is None:
            continue
        if (column, text) in labels:
            copied_links.append((row, column, text))
            continue
        grid[row][column] = text
        if formula.upper().startswith("=HYPERLINK"):
            labels.add((column, text))
    for row, column, text in copied_links:
        if not all(map(_is_no_value, grid[row])):
            grid[row][column] = text


def _is_no_value(cell: object) -> bool:
    return cell in (None, "") or isinstance(cell, CellError | _Uncalculated)


def _extend(grid: list[list[object]], *, height: int, width: int) -> None:
    """calamine stops at the last cell with a value, and formulas may stand beyond it."""
    grid.extend([] for _ in range(height - len(grid)))
    width = max(width, len(grid[0]))
    for cells in grid:
        cells.extend([None] * (width - len(cells)))


def _row(place: str, cells: Sequence[object]) -> Row:
    values = list(map(_plain, cells))
    filled = {column: value for column, value in enumerate(values) if value != ""}
    if _UNUSUAL.isdisjoint(map(type, cells)):  # most rows, which this keeps quick
        return Row(place, list(map(str, values)), filled)
    faults = {column: _fault(cell) for column, cell in enumerate(cells) if isinstance(cell, CellError | _Uncalculated)}
    return Row(place, list(map(_shown, values)), filled, faults=faults)


def _plain(cell: object) -> str | float:
    """Numbers and booleans stay. Dates and times become ISO text."""
    if cell is None:
        return ""
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() else cell
    if isinstance(cell, str):
        return cell.replace("\r\n", "\n").replace("\r", "\n").strip()
    if isinstance(cell, int):
        return cell
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, _Uncalculated):
        return cell.formula
    return str(cell)


def _shown(value: str | float) -> str:
    """A spreadsheet shows `TRUE`, and saves it so in CSV."""
    return str(value).upper() if isinstance(value, bool) else str(value)


def _fault(cell: CellError | _Uncalculated) -> str:
    if isinstance(cell, CellError):
        return f"a cell holds the error {cell.value}; mend its formula, or clear it"
    return (
        "a formula was saved without its result; open the workbook in a spreadsheet program, recalculate and save it,"
        " or if it is text that starts with =, store it as text"
    )
