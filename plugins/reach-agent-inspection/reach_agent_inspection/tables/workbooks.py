"""Excel and OpenDocument workbooks."""

import io
from collections.abc import Iterator

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from reach_agent_inspection.tables.rows import IsHeader, Row, Table, find_header, table_from


def read_workbook(data: bytes, is_header: IsHeader) -> Iterator[Table]:
    """A table for each visible sheet that has a header."""
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(data)) as workbook:
            for name in (sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible):
                values = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                rows = [Row(f"{name} row {number}", list(map(_show, row))) for number, row in enumerate(values, 1)]
                if (start := find_header(rows, is_header)) is not None:
                    yield table_from(rows[start:], f"sheet {name}")
    except CalamineError as error:
        raise ValueError(f"the file cannot be read as a workbook: {error}") from None


def _show(cell: object) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
