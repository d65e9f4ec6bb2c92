"""The tables in a file. Its content says what kind of file it is: a pipe has no name, and an `.xls` is often HTML."""

import re
from pathlib import Path

import chardet

from reach_agent_inspection.tables.delimited import read_delimited
from reach_agent_inspection.tables.records import read_records
from reach_agent_inspection.tables.rows import IsHeader, Table
from reach_agent_inspection.tables.workbooks import read_workbook

ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "gb18030", "cp1252")

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_CODE_FENCE = re.compile(r"```\w*(\r?\n.*\n)```\s*", re.DOTALL)  # around text copied from a chat
_JSON_START = re.compile(r'[\s\[]*\{\s*["}]|\s*\[\s*\]\s*$')
_HTML_START = re.compile(r"\s*<(?:[!?]|html|head|meta|body|div|style|table)", re.IGNORECASE)


class UnreadableText(ValueError):
    """The file is not text in the encoding that was named or detected."""


def read_tables(path: Path, is_header: IsHeader, *, encoding: str | None = None, leave_out: str = "") -> list[Table]:
    """Read CSV, TSV, a workbook, HTML, JSON or JSON lines. A `ValueError` names the place and the cause.

    A table starts at the first row that `is_header` accepts, and is left out if it has none. JSON always gives one
    table, whose header is the keys of its objects. `leave_out` is a CSS selector for parts of HTML that are no data.
    """
    data = path.read_bytes()
    if data.startswith(_WORKBOOK_SIGNATURES):
        return list(read_workbook(data, is_header))
    text, encoding = _decode(data, encoding)
    if not text.strip():
        raise ValueError("the file is empty")
    if fenced := _CODE_FENCE.fullmatch(text):
        text = fenced[1]
    if _JSON_START.match(text) or path.suffix.lower() in (".json", ".jsonl"):
        return [read_records(text, is_header, f"JSON in {encoding}")]
    if _HTML_START.match(text):
        from reach_agent_inspection.tables.pages import read_page

        return list(read_page(text, is_header, f"HTML in {encoding}", leave_out))
    return list(read_delimited(text, is_header, f"text in {encoding}"))


def _decode(data: bytes, encoding: str | None) -> tuple[str, str]:
    """The text and its encoding."""
    encoding = encoding or chardet.detect(data, include_encodings=ENCODINGS, max_bytes=len(data) + 1)["encoding"]
    encoding = (encoding or "utf-8").lower()
    try:
        return data.decode(encoding).removeprefix("\ufeff"), encoding
    except (UnicodeError, LookupError):
        raise UnreadableText(f'the file cannot be read as {encoding} text; save it as "CSV UTF-8" or .xlsx') from None
