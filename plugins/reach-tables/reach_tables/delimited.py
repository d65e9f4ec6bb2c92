"""CSV and its relatives."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise

from reach_tables.bodies import scan_from
from reach_tables.headers import HEADER_WITHIN, find_header, refuse_second_header
from reach_tables.rows import IsHeader, IsNote, Row, Scan
from reach_tables.text import Text

SEPARATORS = "\t;|,"
"""If two fit equally well, the earlier is taken: commas are the likeliest to be part of the text."""

_LONGEST_CELL = 2**31 - 1  # the most that `csv` takes on every platform
_LONGEST_ID = 20
_LIST_MARKER = re.compile(r"[^\w-]|\(?(?:[\d.]+|[a-zA-Z]|[ivxIVX]+)[.)]")
"""As in "•", "1." and "(a)". A lone "-" is as likely to be a cell without a value."""
_TOP_LINES = 10_000  # split at a wrong separator, one quotation mark can make a cell of all the rest


def read_delimited(text: Text, is_header: IsHeader, is_note: IsNote | None, form: str) -> Iterator[Scan]:
    # The right separator is the one that gives a header; commas in prose mislead any sniffer. A wrong one can make a
    # header too, of a line further down, so the highest counts.
    starts = {separator: find_header(_top(text, separator), is_header) for separator in SEPARATORS}
    if (start := min((each for each in starts.values() if each is not None), default=None)) is None:
        return
    possible = [separator for separator in SEPARATORS if starts[separator] == start]
    if with_columns := [each for each in possible if len(next(_top(text, each, start)).cells) > 1]:
        possible = [max(with_columns, key=lambda each: _fit(_top(text, each, start)))]
        _refuse_title(text, possible[0], starts)
    for separator in possible:
        refuse_second_header(_top(text, separator, start), is_header)
    separator = possible[-1]  # a single column does not show its separator, and is read with commas
    header, rows, _ = scan_from(lambda: islice(_split(text, separator, strict=True), start, None), form, is_note)
    yield Scan(header, _unmerged(rows, header), form)


def _refuse_title(text: Text, separator: str, starts: dict[str, int | None]) -> None:
    """A title such as `Orders, January` passes for a header at its comma, above a table with another separator."""
    title, *below = _top(text, separator, starts[separator] or 0)
    unsplit = {row.place for row in below if len(row.cells) == 1}
    for other, start in starts.items():
        if start is None or other == separator:
            continue
        header = next(_top(text, other, start))
        if header.place in unsplit and len(header.cells) > 1 and _fit(_top(text, other, start)) == 1:
            raise ValueError(
                f"{title.place} is separated by {separator!r} and the table from {header.place} on by {other!r};"
                " delete the title above the table, or use one separator throughout"
            )


def _top(text: Text, separator: str, start: int = 0) -> Iterator[Row]:
    """A few rows from that one on, split at a separator that may be the wrong one."""
    return islice(_split(islice(text, _TOP_LINES), separator, strict=False), start, start + HEADER_WITHIN)


def _fit(rows: Iterator[Row]) -> float:
    """The share of the rows that have as many cells as the first."""
    wanted = len(next(rows).cells)
    lengths = [len(row.cells) for row in rows if any(row.cells)]
    return lengths.count(wanted) / max(len(lengths), 1)


def _unmerged(rows: Iterable[Row], header: list[str]) -> Iterator[Row]:
    for row in rows:
        if len(header) > 1 and _holds_rows(row, len(header)):
            raise ValueError(
                f"{row.place}: a quotation mark joins lines that each look like a row; if they are rows, put the cells"
                ' that hold a " in double quotes and write it as "", and if they are one cell, save the file as .xlsx'
            )
        yield row


def _holds_rows(row: Row, width: int) -> bool:
    """Whether each line of the row is like a row itself: `"Broken screen` quotes all up to a later `27"`."""
    lines = [line.split(row.separator) for line in row.separator.join(row.cells).split("\n") if line]
    if len(lines) < 2 or any(len(cells) != width for cells in lines):
        return False
    first_cells = [cells[0] for cells in lines]
    if row.separator == "\t":
        return _may_be_one_column(first_cells)
    # Any line of prose may have a comma, so here the lines must also be numbered in turn.
    if not all(cell.isdecimal() and len(cell) <= _LONGEST_ID for cell in first_cells):
        return False
    return {int(below) - int(above) for above, below in pairwise(first_cells)} in ({1}, {-1})


def _may_be_one_column(cells: list[str]) -> bool:
    """In a text, a tab is an indent, or follows a label such as `OS:`, a list's marker or the number of a step."""
    if any(not cell or cell.endswith(":") for cell in cells):
        return False
    if not _LIST_MARKER.fullmatch(cells[0]) and any(map(_LIST_MARKER.fullmatch, cells[1:])):
        return False
    return len({cell.isdecimal() for cell in cells}) == 1


def _split(lines: Iterable[str], separator: str, *, strict: bool) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            yield Row(f"line {line}", [cell.strip() for cell in cells], separator=separator)
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"line {line}: a quotation mark is not closed, or not doubled inside a cell ({error})"
        ) from None
