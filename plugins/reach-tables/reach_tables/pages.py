"""Tables in HTML, which web applications often hand out under the name of an Excel file."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice

from selectolax.lexbor import LexborHTMLParser, LexborNode

from reach_tables.bodies import scan_from
from reach_tables.headers import find_header, refuse_second_header
from reach_tables.rows import IsHeader, IsNote, Row, Scan

WIDEST_SPAN = 1000  # as in browsers

# In HTML a line break is only a space. So the breaks that tags make are marked with characters of their own.
_LINE_BREAK, _BLOCK_EDGE = "\u2028", "\u2029"
_BLOCKS = "p, div, li, tr, td, th, pre, blockquote, h1, h2, h3, h4, h5, h6"


def read_page(html: str, is_header: IsHeader, is_note: IsNote | None, form: str, leave_out: str) -> Iterator[Scan]:
    """Each table that has a header. A table inside a cell is part of that cell's text."""
    page = LexborHTMLParser(html)
    for selector in filter(None, ("script, style", leave_out)):
        for node in reversed(page.css(selector)):
            node.decompose()
    _mark_breaks(page)
    for number, table in enumerate(page.css("table:not(table table)"), 1):
        rows = [Row(f"table {number} row {place}", cells) for place, cells in enumerate(_grid(table), 1)]
        if (start := find_header(rows, is_header)) is not None:
            refuse_second_header(rows[start:], is_header)
            yield scan_from(partial(islice, rows, start, None), form, is_note)


def _mark_breaks(page: LexborHTMLParser) -> None:
    for node in page.css("br"):
        node.insert_after(_LINE_BREAK)
    for node in page.css(_BLOCKS):
        node.insert_before(_BLOCK_EDGE)
        node.insert_after(_BLOCK_EDGE)
    for node in reversed(page.css("pre")):
        node.replace_with(node.text().replace("\n", _LINE_BREAK))


def _grid(table: LexborNode) -> Iterator[list[str]]:
    """A merged cell has its text at its top left, and is empty in the other places that it covers."""
    rows = [row for section in table.iter() for row in section.iter() if row.tag == "tr"]
    next_free_row: dict[int, int] = {}
    for number, row in enumerate(rows):
        cells: list[str] = []
        for cell in (child for child in row.iter() if child.tag in ("td", "th")):
            while next_free_row.get(len(cells), 0) > number:
                cells.append("")
            for text in [_text(cell), *[""] * (_span(cell, "colspan") - 1)]:
                next_free_row[len(cells)] = number + _span(cell, "rowspan")
                cells.append(text)
        yield cells


def _span(cell: LexborNode, attribute: str) -> int:
    value = cell.attributes.get(attribute) or ""
    return min(int(value), WIDEST_SPAN) if value.isdecimal() else 1


def _text(cell: LexborNode) -> str:
    text = re.sub(r"[ \t\r\n]+", " ", cell.text())
    return re.sub(f" ?(?:{_LINE_BREAK} ?|{_BLOCK_EDGE}[{_BLOCK_EDGE} ]*)", "\n", text).strip()
