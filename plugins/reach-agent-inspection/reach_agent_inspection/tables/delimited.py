"""CSV and its relatives."""

import csv
import io
from collections.abc import Iterator

from reach_agent_inspection.tables.rows import IsHeader, Row, Table, find_header, misfit, table_from

SEPARATORS = ",\t;|"


def read_delimited(text: str, is_header: IsHeader, form: str) -> Iterator[Table]:
    # The right separator is the one that gives a header; commas in prose mislead any sniffer.
    for separator in SEPARATORS:
        if (start := find_header(_split(text, separator, strict=False), is_header)) is not None:
            table = table_from(list(_split(text, separator, strict=True))[start:], form)
            for row in table.rows:
                if len(row.cells) == 1 and len(table.header) > 1:  # most likely the rest of the row above
                    raise misfit(row, table.header)
            yield table
            return


def _split(text: str, separator: str, *, strict: bool) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            yield Row(f"line {line}", [cell.strip() for cell in cells])
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"line {line}: a quotation mark is not closed, or not doubled inside a cell ({error})"
        ) from None
