"""The tables in a CSV file or a workbook, each from its header down."""

import csv
import io
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
SEPARATORS = ",\t;|"
HEADER_WITHIN = 50

Row = tuple[str, list[str]]
"""A place in the file, for messages, and the cells there."""


def read_tables(path: Path, encoding: str, is_header: Callable[[list[str]], bool]) -> Iterator[list[Row]]:
    """Yield the rows that are not empty: of each visible sheet that has a header, or of a text file if it has one."""
    if path.suffix.lower() in WORKBOOKS:
        for rows in _read_sheets(path):
            if (start := _find_header(iter(rows), is_header)) is not None:
                yield _without_empty(rows[start:])
        return
    text = read_text(path, encoding)
    # The right separator is the one that gives a header; commas in prose mislead any sniffer.
    for separator in SEPARATORS:
        if (start := _find_header(_split(text, separator, strict=False), is_header)) is not None:
            yield _without_empty(list(_split(text, separator, strict=True))[start:])
            return


def _find_header(rows: Iterator[Row], is_header: Callable[[list[str]], bool]) -> int | None:
    return next((number for number, (_, cells) in enumerate(islice(rows, HEADER_WITHIN)) if is_header(cells)), None)


def _without_empty(rows: list[Row]) -> list[Row]:
    return [(place, cells) for place, cells in rows if any(cells)]


def read_text(path: Path, encoding: str) -> str:
    try:
        return path.read_text(encoding=encoding)
    except (UnicodeError, LookupError):
        raise ValueError(
            f'the file cannot be read as {encoding.removesuffix("-sig")} text; save it as "CSV UTF-8" or .xlsx,'
            ' or name its encoding under [inspection], such as encoding = "gb18030"'
        ) from None


def _split(text: str, separator: str, *, strict: bool) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            yield f"line {line}", [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"line {line}: a quotation mark is not closed, or not doubled inside a cell ({error})"
        ) from None


def _read_sheets(path: Path) -> Iterator[list[Row]]:
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            for sheet in workbook.sheets_metadata:
                if sheet.visible == SheetVisibleEnum.Visible:
                    rows = workbook.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python(
                        skip_empty_area=False
                    )
                    yield [(f"{sheet.name} row {number}", list(map(_show, row))) for number, row in enumerate(rows, 1)]
    except CalamineError as error:
        raise ValueError(f"the file cannot be read as a workbook: {error}") from None


def _show(cell: object) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
