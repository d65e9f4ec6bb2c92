"""JSON objects as rows: a list of them, one a line, or the pages of an API's answer one after another."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from reach_agent_inspection.tables.rows import IsHeader, Row, Table

_VALUE_START = re.compile(r"\S")


def read_records(text: str, is_header: IsHeader, form: str) -> Table:
    """A missing or null value is an empty cell. Any other value but a string stays JSON."""
    try:
        records = list(_objects(_documents(text)))
    except json.JSONDecodeError as error:
        raise ValueError(
            f"line {error.lineno}, column {error.colno}: this is not valid JSON ({error.msg});"
            " look for a comment, a comma after a last item, or an end that was cut off"
        ) from None
    except RecursionError:
        raise ValueError("the JSON is nested too deep") from None
    if not is_header(_keys(records)):
        # An API often wraps each page, as in {"total": 2, "items": [...]}.
        wrapped = [item for page in records for value in page.values() if _holds_objects(value) for item in value]
        if is_header(_keys(wrapped)):
            records = wrapped
    header = _keys(records)
    rows = [
        Row(f"item {number}", [_show(record.get(key)) for key in header]) for number, record in enumerate(records, 1)
    ]
    return Table(header, rows, form)


def _documents(text: str) -> Iterator[Any]:
    decoder, end = json.JSONDecoder(), 0
    while start := _VALUE_START.search(text, end):
        document, end = decoder.raw_decode(text, start.start())
        yield document


def _objects(values: Iterable[Any]) -> Iterator[dict[str, Any]]:
    for value in values:
        if isinstance(value, list):
            yield from _objects(value)
        elif isinstance(value, dict):
            yield value
        else:
            raise ValueError('expected JSON objects, one for each row, as in [{"column": "text"}]')


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _keys(records: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(key for record in records for key in record))


def _show(value: Any) -> str:
    if value is None:
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
