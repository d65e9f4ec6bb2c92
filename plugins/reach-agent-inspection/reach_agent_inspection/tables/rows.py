"""What every kind of file is read into."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

HEADER_WITHIN = 50

IsHeader = Callable[[list[str]], bool]


class Row(NamedTuple):
    place: str
    """Where a person finds the row in the file, such as `line 7`."""
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Table:
    """A row may have fewer cells than the header, but no text beyond its last column."""

    header: list[str]
    rows: list[Row]
    form: str
    """How the file was read, such as `JSON in utf-8`."""


def find_header(rows: Iterable[Row], is_header: IsHeader) -> int | None:
    """The number of rows above the header, or `None` if no row near the top is one."""
    return next((number for number, row in enumerate(islice(rows, HEADER_WITHIN)) if is_header(row.cells)), None)


def table_from(rows: list[Row], form: str) -> Table:
    """The first row is the header. Empty rows are left out, as are the repeats of the header in joined exports."""
    header = rows[0].cells
    kept = [row for row in rows if any(row.cells) and row.cells != header]
    for row in kept:
        if any(row.cells[len(header) :]):
            raise misfit(row, header)
    return Table(header, kept, form)


def misfit(row: Row, header: list[str]) -> ValueError:
    return ValueError(
        f"{row.place}: the header has {len(header)} cells and this row has {len(row.cells)};"
        " put text that holds a separator or a line break in double quotes"
    )
