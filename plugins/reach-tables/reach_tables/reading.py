"""The tables in a file. Its content says what kind of file it is: a pipe has no name, and an `.xls` is often HTML."""

import io
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

from reach_tables.delimited import read_delimited
from reach_tables.records import read_records
from reach_tables.rows import IsHeader, IsNote, Scan, Table
from reach_tables.text import Text
from reach_tables.workbooks import read_workbook

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_JSON_START = re.compile(r'[\s\[]*\{\s*["}]|\s*\[\s*\]\s*$')
_HTML_START = re.compile(r"\s*<(?:[!?]|html|head|meta|body|div|style|table)", re.IGNORECASE)


def read_tables(
    path: Path,
    is_header: IsHeader,
    *,
    encoding: str | None = None,
    is_note: IsNote | None = None,
    leave_out: str = "",
    unwrap: bool = True,
) -> list[Table]:
    """Read CSV, TSV, a workbook, HTML, JSON or JSON lines. A `ValueError` names the place and the cause.

    A table starts at the first row that `is_header` accepts, and is left out if it has none. JSON always gives one
    table, whose header is the keys of its objects. `leave_out` is a CSS selector for parts of HTML that are no data.
    With `unwrap`, JSON objects whose keys are no header are searched for a list of objects whose keys are one.
    Rows that `is_note` accepts, such as a known footer, are left out of every format but JSON.
    """
    scans = scan_tables(path, is_header, encoding=encoding, is_note=is_note, leave_out=leave_out, unwrap=unwrap)
    return [Table(scan.header, list(scan.rows), scan.form) for scan in scans]


def scan_tables(
    path: Path,
    is_header: IsHeader,
    *,
    encoding: str | None = None,
    is_note: IsNote | None = None,
    leave_out: str = "",
    unwrap: bool = True,
) -> Generator[Scan, None, None]:
    """As `read_tables`, a row at a time. Read each table's rows before asking for the next table."""
    with path.open("rb") as opened:
        file = opened if opened.seekable() else io.BytesIO(opened.read())
        is_workbook = file.read(4) in _WORKBOOK_SIGNATURES
        file.seek(0)
        if is_workbook:
            yield from read_workbook(file, is_header, is_note)
        else:
            with closing(Text(file, encoding)) as text:
                yield from _scan_text(text, path.suffix.lower(), is_header, is_note, leave_out, unwrap=unwrap)


def _scan_text(
    text: Text, ending: str, is_header: IsHeader, is_note: IsNote | None, leave_out: str, *, unwrap: bool
) -> Iterator[Scan]:
    if not (start := text.start):
        raise ValueError("the file is empty")
    if _JSON_START.match(start) or ending in (".json", ".jsonl"):
        yield read_records(text, is_header, f"JSON in {text.encoding}", unwrap=unwrap)
    elif _HTML_START.match(start):
        from reach_tables.pages import read_page

        yield from read_page("".join(text), is_header, is_note, f"HTML in {text.encoding}", leave_out)
    else:
        yield from read_delimited(text, is_header, is_note, f"text in {text.encoding}")
