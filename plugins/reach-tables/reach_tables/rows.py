"""What every kind of file is read into."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

IsHeader = Callable[[list[str]], bool]
IsNote = Callable[[list[str]], bool]


class Row(NamedTuple):
    place: str
    """Where a person finds the row in the file, such as `line 7`."""
    cells: list[str]
    values: dict[int, Any] | None = None
    """If the file has types: by column, the cells that it gives a value."""
    is_json: bool = False
    separator: str = ""
    """In CSV and its relatives, the character between the cells."""
    faults: dict[int, str] | None = None
    """By column, why a workbook's cell has no value, and what to do. Its text is then the error or the formula."""

    @property
    def filled(self) -> list[str]:
        """The cells that have text."""
        return list(filter(None, self.cells))

    @property
    def has_only_faults(self) -> bool:
        """As the rows below a table have, if a formula was filled down too far."""
        return len(self.faults) == len(self.filled) if self.faults else False

    def fault(self, column: int) -> str | None:
        return self.faults.get(column) if self.faults else None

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


def plain_name(name: str) -> str:
    """`Issue ID`, `issue-id` and `issue_id` are one name."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold()) or name
