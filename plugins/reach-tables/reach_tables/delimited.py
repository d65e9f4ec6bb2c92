"""CSV and its relatives."""

import csv
from collections.abc import Iterable, Iterator
from itertools import islice

from reach_tables.rows import HEADER_WITHIN, IsHeader, Row, Scan, find_header, misfit, refuse_second_header, scan_from
from reach_tables.text import Text

SEPARATORS = "\t;|,"
"""If two fit equally well, the earlier is taken: commas are the likeliest to be part of the text."""

_LONGEST_CELL = 2**31 - 1  # the most that `csv` takes on every platform
_TOP_LINES = 10_000  # split at a wrong separator, one quotation mark can make a cell of all the rest


def read_delimited(text: Text, is_header: IsHeader, form: str) -> Iterator[Scan]:
    # The right separator is the one that gives a header; commas in prose mislead any sniffer. A wrong one can make a
    # header too, of a line further down, so the highest counts.
    starts = {separator: find_header(_top(text, separator), is_header) for separator in SEPARATORS}
    if (start := min((each for each in starts.values() if each is not None), default=None)) is None:
        return
    possible = [separator for separator in SEPARATORS if starts[separator] == start]
    if with_columns := [each for each in possible if len(next(_top(text, each, start)).cells) > 1]:
        possible = [max(with_columns, key=lambda each: _fit(_top(text, each, start)))]
    for separator in possible:
        refuse_second_header(_top(text, separator, start), is_header)
    separator = possible[-1]  # a single column does not show its separator, and is read with commas
    header, rows, _ = scan_from(islice(_split(text, separator, strict=True), start, None), form)
    yield Scan(header, _whole(rows, header), form)


def _top(text: Text, separator: str, start: int = 0) -> Iterator[Row]:
    """A few rows from that one on, split at a separator that may be the wrong one."""
    return islice(_split(islice(text, _TOP_LINES), separator, strict=False), start, start + HEADER_WITHIN)


def _fit(rows: Iterator[Row]) -> float:
    """The share of the rows that have as many cells as the first."""
    wanted = len(next(rows).cells)
    lengths = [len(row.cells) for row in rows if any(row.cells)]
    return lengths.count(wanted) / max(len(lengths), 1)


def _whole(rows: Iterable[Row], header: list[str]) -> Iterator[Row]:
    for row in rows:
        if len(row.cells) == 1 and len(header) > 1:  # most likely the rest of the row above
            raise misfit(row, header)
        yield row


def _split(lines: Iterable[str], separator: str, *, strict: bool) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            yield Row(f"line {line}", [cell.strip() for cell in cells])
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"line {line}: a quotation mark is not closed, or not doubled inside a cell ({error})"
        ) from None
