"""Which row is a table's header, and whether it may be only a title."""

from collections.abc import Iterable
from itertools import islice

from reach_tables.dates import looks_like_date
from reach_tables.numerals import amounts
from reach_tables.rows import IsHeader, Row, plain_name

HEADER_WITHIN = 50
_NO_VALUE = frozenset({"n/a", "#n/a", "na", "nan", "null", "none", "unknown", "tbd"})


def find_header(rows: Iterable[Row], is_header: IsHeader) -> int | None:
    """The number of rows above the header, or `None` if no row near the top is one."""
    return next((number for number, row in enumerate(islice(rows, HEADER_WITHIN)) if is_header(row.cells)), None)


def refuse_second_header(rows: Iterable[Row], is_header: IsHeader) -> None:
    """The first row passes for a header. Refuse it if one below does too, and something marks the first as a title."""
    first, *below = islice(rows, HEADER_WITHIN)
    for number, row in enumerate(below):
        if row.cells == first.cells or _width(row) < _width(first) or not is_header(row.cells):
            continue
        if doubt := _doubt(first, below[:number], row, below[number + 1 :]):
            raise ValueError(f"{first.place} and {row.place} could each be the header, and {doubt}")


def _doubt(first: Row, between: list[Row], second: Row, rest: list[Row]) -> str | None:
    """What speaks for the second row as the header, and how to settle it."""
    if _width(second) > _width(first):
        return (
            "the second has more columns; delete any title above the header, name every column,"
            " and put text that holds a separator in double quotes"
        )
    if _is_caption(second) or not any(row.filled for row in rest):
        return None
    is_next = all(_is_caption(row) for row in between if row.filled)
    has_only_names = not any(map(_is_value, second.cells))
    # Some programs write an empty line after every row. That sets nothing apart.
    is_set_apart = bool(between) and not between[-1].filled and bool(rest[0].filled)

    if is_next and _is_caption(first) and (has_only_names or is_set_apart):
        return "the first reads like a caption; delete it if it is one, or else the colon in it"
    if not has_only_names:
        return None
    # Among text, a row of names looks like any other. It stands out only above numbers or dates.
    heads_values = _heads_values(between, second, rest)
    shares_a_name = not set(map(plain_name, first.filled)).isdisjoint(map(plain_name, second.filled))
    if is_next and heads_values and sum(map(_is_value, first.cells)) == 1:
        return "the first holds a date or a number; delete it if it is a title, or else put a word in that name"
    if is_set_apart and (heads_values or (is_next and shares_a_name)):
        return "an empty row is above the second; delete any title above the header, or else the empty row"
    return None


def _is_caption(row: Row) -> bool:
    """As in `Exported:,2027-01-05`."""
    has_colon = [cell.endswith((":", "：")) for cell in row.filled]
    return has_colon[:1] == [True] and not all(has_colon)


def _is_value(cell: str) -> bool:
    return bool(amounts(cell)) or looks_like_date(cell)


def _heads_values(above: list[Row], row: Row, below: list[Row]) -> bool:
    """Whether the row has a name in a column whose numbers or dates start right below it."""
    for column, cell in enumerate(row.cells):
        is_name = any(map(str.isalpha, cell)) and cell.casefold() not in _NO_VALUE
        is_continued = any(each.filled for each in above if not _is_caption(each)) and _has_only_values(above, column)
        if is_name and _has_only_values(below, column) and not is_continued:
            return True
    return False


def _has_only_values(rows: list[Row], column: int) -> bool:
    """Apart from gaps, such as `n/a`."""
    cells = [cell for row in rows if (cell := row.cell(column)) and cell.casefold() not in _NO_VALUE]
    return bool(cells) and all(map(_is_value, cells))


def _width(row: Row) -> int:
    """Up to the last cell that is filled in."""
    return max((number for number, cell in enumerate(row.cells, 1) if cell), default=0)
