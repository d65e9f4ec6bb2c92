"""Excel and OpenDocument workbooks."""

from collections.abc import Iterator, Sequence
from typing import BinaryIO

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from reach_tables.rows import IsHeader, Row, Scan, find_header, refuse_second_header, scan_from


def read_workbook(file: BinaryIO, is_header: IsHeader) -> Iterator[Scan]:
    """A table for each visible sheet that has a header."""
    try:
        with CalamineWorkbook.from_filelike(file) as workbook:
            for name in (sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible):
                values = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                rows = [_row(f"{name} row {number}", row) for number, row in enumerate(values, 1)]
                if (start := find_header(rows, is_header)) is not None:
                    refuse_second_header(rows[start:], is_header)
                    yield scan_from(rows[start:], f"sheet {name}")
    except CalamineError as error:
        raise ValueError(f"the file cannot be read as a workbook: {error}") from None


def _row(place: str, cells: Sequence[object]) -> Row:
    values = list(map(_plain, cells))
    return Row(place, list(map(str, values)), {column: value for column, value in enumerate(values) if value != ""})


def _plain(cell: object) -> str | float:
    """Numbers and booleans stay. Dates and times become ISO text."""
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    if isinstance(cell, int | float):
        return cell
    return str(cell).replace("\r\n", "\n").replace("\r", "\n").strip()
