"""Which column of a table holds which field of a ticket."""

import re
import tomllib
from collections.abc import Iterator
from importlib.resources import files

from reach_tables import Table, looks_like_date, plain_name

from reach_agent_inspection.settings import Columns
from reach_agent_inspection.tickets import PARTS, Ticket

_ISSUE_KEY = re.compile(r"[A-Z][A-Z0-9_]+-\d+")


class ColumnFinder:
    """Knows the usual names of the columns, and those in the settings."""

    def __init__(self, columns: Columns) -> None:
        usual = tomllib.loads(files("reach_agent_inspection").joinpath("column_names.toml").read_text("utf-8"))
        configured = columns.model_dump(exclude_none=True)
        self._names: dict[str, list[str]] = {
            field: [configured[field]] if field in configured else names
            for field, names in usual.items()
            if configured.get(field) != ""
        }
        self._plain_names = {field: list(map(plain_name, names)) for field, names in self._names.items()}
        self._required = [field for field in self._names if field in ("title", "body", *configured)]
        self._missing = self._required  # the fewest fields that any row has lacked so far

    def is_header(self, cells: list[str]) -> bool:
        found = self._by_name(cells)
        missing = [field for field in self._required if field not in found]
        self._missing = min(self._missing, missing, key=len)
        return not missing

    def complaint(self) -> str:
        """Why no row was a header: the columns that the closest one lacked."""
        lacks = " and ".join(f"no {field} column ({', '.join(self._names[field][:3])})" for field in self._missing)
        return f'found {lacks}; name yours under [inspection.columns], such as {self._missing[0]} = "Name"'

    def locate(self, table: Table) -> dict[str, int]:
        """The position of each field that the table has."""
        if self.is_header(table.header):
            found = self._by_name(table.header)
        elif _is_payload(table):
            return {field: number for number, field in enumerate(table.header) if field in self._names}
        else:
            raise ValueError(self.complaint())
        if "id" in self._names and "id" not in found:
            for number, cells in _other_full_columns(table, found):
                if len(set(cells)) == len(cells) and all(map(_ISSUE_KEY.fullmatch, cells)):
                    found["id"] = number
                    break
        if "created" in self._names and "created" not in found and len(table.rows) > 1:
            _refuse_unknown_dates(table, found)
        return found

    def text_columns(self, header: list[str]) -> list[int]:
        """The positions of the title and the body."""
        return [number for field, number in self._by_name(header).items() if field in PARTS]

    def _by_name(self, header: list[str]) -> dict[str, int]:
        positions: dict[str, int] = {}
        for number, cell in enumerate(header):
            positions.setdefault(plain_name(cell), number)
        found = {}
        for field, names in self._plain_names.items():
            if name := next((name for name in names if name in positions), None):
                found[field] = positions[name]
        return found


def _is_payload(table: Table) -> bool:
    """JSON in the form that the agent takes needs no body, and may be an empty list."""
    return not table.rows or ("title" in table.header and set(table.header) <= Ticket.model_fields.keys())


def _other_full_columns(table: Table, found: dict[str, int]) -> Iterator[tuple[int, list[str]]]:
    """The columns that belong to no field, and have something in every row as an id or a date of creation has."""
    for number in range(len(table.header)):
        cells = [row.cell(number) for row in table.rows]
        if number not in found.values() and cells and all(cells):
            yield number, cells


def _refuse_unknown_dates(table: Table, found: dict[str, int]) -> None:
    """Passing over the date of creation could flag an original as the copy, and so could taking another date for it."""
    for number, cells in _other_full_columns(table, found):
        if all(map(looks_like_date, cells)):
            raise ValueError(
                f"found no created column, but {table.header[number][:40]!r} holds dates; under [inspection.columns],"
                ' set created = "Name" to the column that says when a ticket was created, or created = "" if none does'
            )
