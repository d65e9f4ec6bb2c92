"""The rows below a header: which are data, which are left out, and which get the file refused."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from reach_tables.rows import IsNote, Row, Scan
from reach_tables.totals import may_be_total, refuse_totals


def scan_from(read: Callable[[], Iterable[Row]], form: str, is_note: IsNote | None) -> Scan:
    """`read` gives the header and the rows below it. It is called a second time if a column has to be added up."""
    rows = iter(read())
    header = next(rows)
    if header.faults:
        raise ValueError(f"{header.place}, the header: {next(iter(header.faults.values()))}")
    return Scan(header.cells, _checked(rows, header.cells, read, is_note), form)


def _checked(
    rows: Iterable[Row], header: list[str], read: Callable[[], Iterable[Row]], is_note: IsNote | None
) -> Iterator[Row]:
    notes = _Notes()
    has_suspect = False
    last, is_last_set_apart = None, False
    for row, is_set_apart in _filled(rows, is_note):
        if row.has_only_faults:  # whether it is data depends on the columns that the caller reads
            yield row
            continue
        if _repeats(row, header):
            notes.refuse_title()
            continue
        _refuse_broken(row, header)
        notes.study(row, is_set_apart=is_set_apart)
        has_suspect = has_suspect or may_be_total(row)
        last, is_last_set_apart = row, is_set_apart
        yield row
    if last and (has_suspect or is_last_set_apart or not last.cell(0)):
        again = _filled(islice(read(), 1, None), is_note)
        refuse_totals((row, is_apart) for row, is_apart in again if not (row.has_only_faults or _repeats(row, header)))
    notes.refuse_footer()


def _filled(rows: Iterable[Row], is_note: IsNote | None) -> Iterator[tuple[Row, bool]]:
    """Each row that is neither empty nor a note, and whether an empty row sets it apart from a block of rows."""
    follows_gap = False
    previous_follows_gap = True
    for row in rows:
        if is_note and is_note(row.cells):
            continue
        if any(row.cells):
            yield row, follows_gap and not previous_follows_gap
            previous_follows_gap = follows_gap
        follows_gap = not any(row.cells)


def _repeats(row: Row, header: list[str]) -> bool:
    """Joined exports repeat their header. With one column it may well be data, such as "word" in a list of words."""
    return row.cells == header and len(row.filled) > 1


def _refuse_broken(row: Row, header: list[str]) -> None:
    if any(row.cells[len(header) :]):
        raise ValueError(
            f"{row.place}: the header has {len(header)} cells and this row has {len(row.cells)};"
            " put text that holds a separator or a line break in double quotes"
        )
    if row.separator and len(row.cells) == 1 and len(header) > 1:
        raise ValueError(
            f"{row.place}: the header has {len(header)} cells and this row has 1; delete it if it is a title or a"
            " footer, and if it is the rest of the row above, put that text in double quotes"
        )


class _Notes:
    """Finds titles and footers: rows with one cell filled in, at the end of a table whose other rows all have more."""

    def __init__(self) -> None:
        self._has_full_row = False
        self._has_sparse_data = False
        self._suspect: Row | None = None
        self._is_set_apart = False

    def study(self, row: Row, *, is_set_apart: bool) -> None:
        if len(row.filled) > 1:
            self._has_full_row = True
            self._has_sparse_data = self._has_sparse_data or self._suspect is not None
            self._suspect = None
        elif not self._has_full_row:
            self._has_sparse_data = True
        elif not self._suspect and not self._has_sparse_data:
            self._suspect, self._is_set_apart = row, is_set_apart

    def refuse_title(self) -> None:
        if self._suspect:
            raise ValueError(
                f"{self._suspect.place} looks like a title, with one cell filled in above a repeat of the header;"
                " delete it, or if it is data, delete the repeat"
            )

    def refuse_footer(self) -> None:
        if self._suspect and self._is_set_apart:
            raise ValueError(
                f"{self._suspect.place} looks like a footer, with one cell filled in below an empty row;"
                " delete it, or if it is data, delete the empty row"
            )
