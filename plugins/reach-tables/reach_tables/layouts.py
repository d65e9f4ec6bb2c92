"""Which columns of a table make an agent's payload."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Container
from typing import Any

from reach_tables.cells import CellReader
from reach_tables.decimal_marks import DecimalMarks
from reach_tables.headers import HEADER_WITHIN
from reach_tables.rows import Row, plain_name
from reach_tables.schemas import Schema, choices_of

_USUAL_NAMES = ("input", "text")


class Layout(ABC):
    """A way to make payloads of rows. Its `ValueError` names the cause and the fix."""

    names_columns = True
    """Whether it looks for columns by their names. Only then can it tell rows from a JSON object that wraps them."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._header: list[str] = []
        self._readers: dict[str, CellReader] = {}
        self._number_columns: set[int] = set()
        self._marks = DecimalMarks(self._number_columns)

    @abstractmethod
    def is_header(self, cells: list[str]) -> bool: ...

    @abstractmethod
    def complaint(self) -> str:
        """Why no row was a header."""

    @abstractmethod
    def _locate(self, header: list[str]) -> dict[str, CellReader]: ...

    def use_header(self, header: list[str], without: Container[str] = ()) -> None:
        """`without` names the columns that are no part of a payload."""
        self._header = header
        self._readers = self._locate(["" if name in without else name for name in header])
        self._number_columns = {reader.column for reader in self._readers.values() if reader.takes_numbers}
        self._marks = DecimalMarks(self._number_columns)

    def describe(self) -> str:
        return ", ".join(f'{name} from "{self._header[reader.column]}"' for name, reader in self._readers.items())

    def skips(self, row: Row) -> bool:
        """Whether the row holds nothing but a workbook's faults, all in columns that are not read."""
        return row.has_only_faults and not any(row.fault(reader.column) for reader in self._readers.values())

    def study(self, row: Row) -> None:
        """Every row is studied before any is made a payload."""
        for reader in self._readers.values():
            reader.study(row)
        if self._number_columns:
            self._marks.study(row)

    @abstractmethod
    def payload(self, row: Row) -> Any: ...

    def _read(self, row: Row, reader: CellReader) -> Any:
        try:
            return reader.blank(row) if reader.is_blank(row) else reader.read(row, self._marks)
        except ValueError as error:
            raise ValueError(f'column "{self._header[reader.column]}": {error}') from None


class OneColumn(Layout):
    """The payload is the cell of the first of these columns that the table has."""

    def __init__(self, schema: Schema, names: list[str]) -> None:
        super().__init__(schema)
        self._names = list(dict.fromkeys(names))

    def is_header(self, cells: list[str]) -> bool:
        return not set(map(plain_name, cells)).isdisjoint(map(plain_name, self._names))

    def complaint(self) -> str:
        names = " or ".join(f'"{name}"' for name in self._names)
        return f"found no column {names}; the file needs a header row, and --column NAME picks the input's column"

    def _locate(self, header: list[str]) -> dict[str, CellReader]:
        for name in self._names:
            if (column := _position(name, header)) is not None:
                return {"the input": CellReader(column, self._schema, self._schema)}
        raise ValueError(self.complaint())

    def payload(self, row: Row) -> Any:
        [reader] = self._readers.values()
        return self._read(row, reader)


class Fields(Layout):
    """Each field has the column of its name. A blank cell leaves a field its default."""

    def __init__(self, schema: Schema, model: Schema) -> None:
        super().__init__(schema)
        self._fields: dict[str, Schema] = model["properties"]
        self._required: list[str] = model.get("required", [])
        self._missing = self._required
        """The fewest fields that any row has lacked so far, for the complaint."""
        self._studied = 0

    def is_header(self, cells: list[str]) -> bool:
        names = set(map(plain_name, cells))
        missing = [field for field in self._required if plain_name(field) not in names]
        self._missing = min(self._missing, missing, key=len)
        return not missing and not names.isdisjoint(map(plain_name, self._fields))

    def complaint(self) -> str:
        lacking = ", ".join(self._missing) or f"any of {', '.join(self._fields)}"
        return f"found no column for {lacking}; name the columns after the fields of the agent's input"

    def _locate(self, header: list[str]) -> dict[str, CellReader]:
        if not self.is_header(header):
            raise ValueError(self.complaint())
        return {
            field: CellReader(column, schema, self._schema)
            for field, schema in self._fields.items()
            if (column := _position(field, header)) is not None
        }

    def describe(self) -> str:
        return super().describe() + "".join(f", no {name} column" for name in self._fields if name not in self._readers)

    def study(self, row: Row) -> None:
        """A title such as `Title,Open tickets` passes for the header if the other fields have defaults."""
        self._studied += 1
        is_near_top = self._studied <= HEADER_WITHIN and not row.is_json
        if is_near_top and self._fields_named(row.cells) > self._fields_named(self._header):
            raise ValueError(
                f"{row.place} names more of the fields than the row that was taken for the header,"
                f" which starts with {self._header[0][:40]!r}; delete any title above the header"
            )
        super().study(row)

    def _fields_named(self, cells: list[str]) -> int:
        return len(set(map(plain_name, cells)) & set(map(plain_name, self._fields)))

    def payload(self, row: Row) -> Any:
        return {
            field: self._read(row, reader)
            for field, reader in self._readers.items()
            if field in self._required or not reader.is_blank(row)
        }


class WholeRow(Layout):
    """For an agent that takes any dict, or declares no type: each cell under its column's name."""

    names_columns = False

    def __init__(self, schema: Schema, of_values: Schema) -> None:
        super().__init__(schema)
        self._of_values = of_values

    def is_header(self, cells: list[str]) -> bool:
        """Any row of two or more cells."""
        return sum(map(bool, cells)) > 1

    def complaint(self) -> str:
        return "found no header with two or more columns; --column NAME makes one column the input"

    def _locate(self, header: list[str]) -> dict[str, CellReader]:
        for name, times in Counter(filter(None, header)).items():
            if times > 1:
                raise _ambiguous(name, times)
        return {name: CellReader(column, self._of_values, self._schema) for column, name in enumerate(header) if name}

    def describe(self) -> str:
        return "each row as a dict of " + ", ".join(f'"{name}"' for name in self._readers)

    def study(self, row: Row) -> None:
        """Only the first column may go without a name, as the row numbers that pandas and R write do."""
        for column, name in enumerate(self._header[1:], 1):
            if not name and row.has(column):
                raise ValueError(
                    f"{row.place} has a value in column {column + 1}, which has no name; name every column, in one row"
                )
        super().study(row)

    def payload(self, row: Row) -> Any:
        given = {name: reader for name, reader in self._readers.items() if row.has(reader.column) or not row.is_json}
        return {name: self._read(row, reader) for name, reader in given.items()}


def layout_for(schema: Schema, parameter: str | None, column: str | None) -> Layout:
    """For an input with this JSON Schema, which its agent calls `parameter`. A `column` is the whole input."""
    if column:
        return OneColumn(schema, [column])
    choices = [choice for choice in choices_of(schema, schema) if choice.get("type") != "null"]
    if len(choices) == 1 and choices[0].get("properties"):
        return Fields(schema, choices[0])
    if choices and all(choice.get("type", "object") == "object" for choice in choices):
        of_values = choices[0].get("additionalProperties")
        return WholeRow(schema, of_values if isinstance(of_values, dict) else {})
    return OneColumn(schema, [parameter, *_USUAL_NAMES] if parameter else [*_USUAL_NAMES])


def _position(name: str, header: list[str]) -> int | None:
    """The column that is spelt exactly so, or else the one that is spelt alike."""
    found = [number for number, cell in enumerate(header) if cell == name]
    found = found or [number for number, cell in enumerate(header) if plain_name(cell) == plain_name(name)]
    if len(found) > 1:
        raise _ambiguous(name, len(found))
    return found[0] if found else None


def _ambiguous(name: str, times: int) -> ValueError:
    return ValueError(f'{times} columns are named "{name}"; rename all but one')
