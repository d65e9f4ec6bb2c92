"""CSV and its relatives."""

import csv
from collections.abc import Iterable, Iterator
from itertools import islice

from reach_tables.rows import IsHeader, Row, Scan, find_header, misfit, scan_from
from reach_tables.text import Text

SEPARATORS = ",\t;|"

_LONGEST_CELL = 2**31 - 1  # the most that `csv` takes on every platform


def read_delimited(text: Text, is_header: IsHeader, form: str) -> Iterator[Scan]:
    # The right separator is the one that gives a header; commas in prose mislead any sniffer.
    for separator in SEPARATORS:
        if (start := find_header(_split(text, separator, strict=False), is_header)) is not None:
            header, rows, _ = scan_from(islice(_split(text, separator, strict=True), start, None), form)
            yield Scan(header, _whole(rows, header), form)
            return


def _whole(rows: Iterable[Row], header: list[str]) -> Iterator[Row]:
    for row in rows:
        if len(row.cells) == 1 and len(header) > 1:  # most likely the rest of the row above
            raise misfit(row, header)
        yield row


def _split(text: Text, separator: str, *, strict: bool) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            yield Row(f"line {line}", [cell.strip() for cell in cells])
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"line {line}: a quotation mark is not closed, or not doubled inside a cell ({error})"
        ) from None
