"""JSON objects as rows: a list of them, one a line, or the pages of an API's answer one after another."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from reach_tables.rows import IsHeader, Row, Scan
from reach_tables.text import Text

_VALUE_START = re.compile(r"\S")

Record = dict[str, Any]


def read_records(text: Text, is_header: IsHeader, form: str, *, unwrap: bool) -> Scan:
    """A missing or null value is an empty cell. Any other value but a string stays JSON."""
    header = _keys(_records(text))
    if unwrap and not is_header(header) and is_header(inner_header := _keys(_wrapped_records(text))):
        return Scan(inner_header, _rows(_wrapped_records(text), inner_header), form)
    return Scan(header, _rows(_records(text), header), form)


def _rows(records: Iterable[Record], header: list[str]) -> Iterator[Row]:
    for number, record in enumerate(records, 1):
        values = {column: record[key] for column, key in enumerate(header) if key in record}
        yield Row(f"item {number}", [cell_text(record.get(key)) for key in header], values, is_json=True)


def _records(text: Text) -> Iterator[Record]:
    try:
        yield from _objects(_documents(text))
    except RecursionError:
        raise ValueError("the JSON is nested too deep") from None


def _wrapped_records(text: Text) -> Iterator[Record]:
    """An API often wraps each page, as in {"total": 2, "items": [...]}."""
    return (item for page in _records(text) for value in page.values() if _holds_objects(value) for item in value)


def _documents(text: Text) -> Iterator[Any]:
    """Each JSON value in turn. While one is incomplete, the number of lines that are held is doubled."""
    decoder, lines = json.JSONDecoder(), iter(text)
    held, lines_before, end = "", 0, 0
    while True:
        if start := _VALUE_START.search(held, end):
            try:
                document, end = decoder.raw_decode(held, start.start())
            except json.JSONDecodeError as error:
                if not (more := "".join(islice(lines, 1 + held.count("\n")))):
                    raise _invalid(error, lines_before) from None
                finished = held.rfind("\n", 0, end) + 1
                lines_before += held.count("\n", 0, finished)
                held, end = held[finished:] + more, end - finished
            else:
                yield document
        elif line := next(lines, ""):
            held, lines_before, end = line, lines_before + held.count("\n"), 0
        else:
            return


def _invalid(error: json.JSONDecodeError, lines_before: int) -> ValueError:
    return ValueError(
        f"line {lines_before + error.lineno}, column {error.colno}: this is not valid JSON ({error.msg});"
        " look for a comment, a comma after a last item, or an end that was cut off"
    )


def _objects(values: Iterable[Any]) -> Iterator[Record]:
    for value in values:
        if isinstance(value, list):
            yield from _objects(value)
        elif isinstance(value, dict):
            yield value
        else:
            raise ValueError('expected JSON objects, one for each row, as in [{"column": "text"}]')


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _keys(records: Iterable[Record]) -> list[str]:
    return list(dict.fromkeys(key for record in records for key in record))


def cell_text(value: Any) -> str:
    if value is None:
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
