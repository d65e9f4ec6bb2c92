"""The column `expected` of a CSV file or a workbook."""

from contextlib import suppress
from typing import Any

from msgspec import DecodeError, json
from reach_tables import Row, Table, choices_of, layout_for

from reach_eval.result_types import ResultType
from reach_eval.schemas import has_serialiser, options_of, takes_any_text, takes_anything, takes_bytes
from reach_eval.single_values import schema_for_cells
from reach_eval.stored_bytes import is_tag

_NULL = "null"


class ExpectedCells:
    """Reads them as a batch's cells are read, and `null` as `None` if the result can be that."""

    def __init__(self, table: Table, column: int, result_type: ResultType) -> None:
        choices = choices_of(result_type.schema, result_type.schema)
        not_null = [choice for choice in choices if choice.get("type") != "null"]
        self._column = column
        self._may_be_anything = result_type.may_be_anything
        is_untyped = self._may_be_anything or any(map(takes_anything, choices))
        takes_text = any(map(takes_any_text, choices))
        self.takes_none = is_untyped or not_null != choices or any(None in options_of(choice) for choice in choices)
        self.keeps_text = any(has_serialiser(choice) or takes_bytes(choice) for choice in choices)
        """Whether the result may be written in a form that its schema does not show, so that cells are left unread."""
        self.leaves_type_open = is_untyped or self.keeps_text or (takes_text and len(not_null) > 1)
        """Whether the cell `3` could be text or a number, so that only an output can tell."""
        self._takes_text = takes_text
        self._takes_only_text = all(takes_any_text(choice) or takes_bytes(choice) for choice in not_null)
        self._layout = layout_for(schema_for_cells(choices), None, table.header[column])
        self._layout.use_header(table.header)
        for row in table.rows:
            self._layout.study(row)

    def read(self, row: Row) -> Any:
        """Of a row whose cell is filled in. A `ValueError` says what is wrong with it."""
        text = row.cell(self._column)
        if self.takes_none and text.casefold() == _NULL:
            return None
        if self.takes_none and self._takes_text and text == "None":
            raise ValueError("the expected `None` could be text or no value: write `null`, or use JSON lines for text")
        if self.keeps_text:
            value = _record_list_or_text(text)
            return text if self._takes_only_text and not is_tag(value) else value
        try:
            return self._layout.payload(row)
        except ValueError:
            if self._may_be_anything:
                return row.value(self._column)
            raise


def _record_list_or_text(cell: str) -> Any:
    with suppress(DecodeError):
        if isinstance(value := json.decode(cell), dict | list):
            return value
    return cell


def in_the_type_of(output: Any, typed: Any, cell: Any) -> Any:
    """A cell whose type was left open is text if the output is text, and otherwise JSON."""
    if isinstance(cell, str) and not (isinstance(output, str) or is_tag(output)):
        with suppress(DecodeError):
            return json.decode(cell.lower() if isinstance(output, bool) else cell)
    if isinstance(cell, int | float) and isinstance(typed, str | bytes):  # a workbook has made a number of it
        return json.encode(cell).decode()
    return cell
