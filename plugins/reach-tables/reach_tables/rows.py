"""What every kind of file is read into."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

HEADER_WITHIN = 50

IsHeader = Callable[[list[str]], bool]


class Row(NamedTuple):
    place: str
    """Where a person finds the row in the file, such as `line 7`."""
    cells: list[str]
    values: dict[int, Any] | None = None
    """If the file has types: by column, the cells that it gives a value."""
    is_json: bool = False

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def value(self, column: int) -> Any:
        """The cell as plain JSON: text, unless JSON or a workbook has given it another type."""
        return self.cell(column) if self.values is None else self.values.get(column)

    def has(self, column: int) -> bool:
        """Whether the cell is filled in. In JSON, `null` and `""` count, and only a missing key does not."""
        return bool(self.cell(column)) if self.values is None else column in self.values


@dataclass(frozen=True)
class Table:
    """A row may have fewer cells than the header, but no text beyond its last column."""

    header: list[str]
    rows: list[Row]
    form: str
    """How the file was read, such as `JSON in utf-8`."""


class Scan(NamedTuple):
    """A `Table` whose rows are read as they are asked for, once."""

    header: list[str]
    rows: Iterator[Row]
    form: str


def find_header(rows: Iterable[Row], is_header: IsHeader) -> int | None:
    """The number of rows above the header, or `None` if no row near the top is one."""
    return next((number for number, row in enumerate(islice(rows, HEADER_WITHIN)) if is_header(row.cells)), None)


def refuse_second_header(rows: Iterable[Row], is_header: IsHeader) -> None:
    """The first row passes for a header. If a wider one below it does too, the first may be only a title."""
    top = islice(rows, HEADER_WITHIN)
    first = next(top)
    for row in top:
        if _width(row) > _width(first) and is_header(row.cells):
            raise ValueError(
                f"{first.place} and {row.place} could each be the header, and the second has more columns; delete any"
                " title above the header, name every column, and put text that holds a separator in double quotes"
            )


def _width(row: Row) -> int:
    """Up to the last cell that is filled in."""
    return max((number for number, cell in enumerate(row.cells, 1) if cell), default=0)


def scan_from(rows: Iterable[Row], form: str) -> Scan:
    """The first row is the header."""
    rest = iter(rows)
    header = next(rest).cells
    return Scan(header, _body(rest, header), form)


def _body(rows: Iterable[Row], header: list[str]) -> Iterator[Row]:
    """Empty rows are left out, as are the repeats of the header in joined exports.

    With only one column, a row that is like the header may well be data, such as "word" in a list of words.
    """
    has_one_column = sum(map(bool, header)) == 1
    for row in rows:
        if any(row.cells[len(header) :]):
            raise misfit(row, header)
        if any(row.cells) and (has_one_column or row.cells != header):
            yield row


def misfit(row: Row, header: list[str]) -> ValueError:
    return ValueError(
        f"{row.place}: the header has {len(header)} cells and this row has {len(row.cells)};"
        " put text that holds a separator or a line break in double quotes"
    )


def plain_name(name: str) -> str:
    """`Issue ID`, `issue-id` and `issue_id` are one name."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold()) or name
