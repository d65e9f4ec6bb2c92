"""Rows that add up the others, and so are no data.

A label alone proves nothing, since a customer may be called Total. Nor does a sum alone: 3 follows 1 and 2 in any list.
So a row is refused only for two signs together, and a weak sign needs a sum that is too long to be chance.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from reach_tables.dates import looks_like_date
from reach_tables.numerals import amounts
from reach_tables.rows import Row

_WORDS = (
    r"(?:grand |sub-?)?total(?:s|e|es|t)?|sum|summe|gesamt(?:summe|ergebnis)?|zwischensumme|insgesamt|totaal|somme"
    r"|suma|summa|razem|celkem|toplam|итого|всего|合计|总计|小计|合計|總計|総計|小計|합계|총계"
)
_LABEL = re.compile(rf"(?:{_WORDS}) ?[:：]?", re.IGNORECASE)
_GROUP_LABEL = re.compile(r".+ Total|Total \d{4}")  # as in "North Total", which a spreadsheet's subtotals have
_IN_LABEL = re.compile(rf"(?<!\w)(?:{_WORDS})(?![\w-])", re.IGNORECASE)  # "Total sales", but also "Fix sum"
_TERMS_BEYOND_CHANCE = 5
_DIGITS_BEYOND_CHANCE = 3
_LONGEST_LABEL = 40
_ROUNDING = 0.011  # a sum of rounded amounts may be a cent off, unless a cent is much of it


def may_be_total(row: Row) -> bool:
    """A quick look at the first cell that is filled in."""
    label = row.filled[0]
    return len(label) <= _LONGEST_LABEL and bool(_IN_LABEL.search(label))


def refuse_totals(rows: Iterable[tuple[Row, bool]]) -> None:
    """`rows` are a table's data, each with whether an empty row sets it apart from the rows above."""
    rest = iter(rows)
    first, is_set_apart = next(rest)
    last = first
    above, below_first = _Columns(), _Columns()
    first_may_be_total = may_be_total(first)
    for row, is_row_set_apart in rest:
        above.add(last)
        if first_may_be_total:
            below_first.add(row)
        if _is_labelled_sum(row, above):
            raise _refusal(row, "it adds up the rows above it")
        last, is_set_apart = row, is_row_set_apart
    if _is_labelled_sum(first, below_first):
        raise _refusal(first, "it adds up the rows below it")
    if above.rows and (sign := _sign_at_the_end(last, above, is_set_apart=is_set_apart)):
        raise _refusal(last, sign)


class _Columns:
    """What some rows hold, column by column."""

    def __init__(self) -> None:
        self.rows = 0
        self.filled: Counter[int] = Counter()
        self.numbers: Counter[int] = Counter()
        self._sums: dict[tuple[int, str], float] = defaultdict(float)
        """By column and decimal mark."""

    def add(self, row: Row) -> None:
        self.rows += 1
        for column, cell in enumerate(row.cells):
            readings = amounts(cell)
            self.filled[column] += bool(cell)
            self.numbers[column] += bool(readings)
            for mark, amount in readings.items():
                self._sums[column, mark] += amount

    def sums_in(self, row: Row, *, fewest_terms: int) -> int:
        """How many of the row's cells are the sum of their column."""
        columns = [column for column in range(len(row.cells)) if self.numbers[column] >= fewest_terms]
        return sum(self._is_sum(row.cell(column), column) for column in columns)

    def has_long_sum(self, row: Row) -> bool:
        """Whether a cell is the sum of its column to more digits than chance would match."""
        return any(
            self.numbers[column] > 1
            and _significant_digits(cell) >= _DIGITS_BEYOND_CHANCE
            and self._is_sum(cell, column)
            for column, cell in enumerate(row.cells)
        )

    def add_up_to(self, row: Row, *, fewest_terms: int) -> bool:
        """Whether the row has numbers, and each is the sum of its column."""
        numbers = sum(bool(amounts(cell)) for cell in row.cells)
        return numbers > 0 and self.sums_in(row, fewest_terms=fewest_terms) == numbers

    def _is_sum(self, cell: str, column: int) -> bool:
        return any(
            amount != 0 and math.isclose(amount, self._sums[column, mark], abs_tol=min(_ROUNDING, abs(amount) / 5))
            for mark, amount in amounts(cell).items()
        )

    def miss_a_cell_in(self, row: Row) -> bool:
        """Whether the row leaves a column empty that all of these fill in."""
        return any(times == self.rows and not row.cell(column) for column, times in self.filled.items())


def _significant_digits(cell: str) -> int:
    return len(re.sub(r"\D", "", cell).strip("0"))


def _texts(row: Row) -> list[str]:
    """A total has its label at most, where data has names, titles and dates."""
    return [cell for column, cell in enumerate(row.cells) if cell and not amounts(cell) and not row.fault(column)]


def _is_labelled_sum(row: Row, others: _Columns) -> bool:
    if not may_be_total(row):
        return False
    label = row.filled[0]
    if _LABEL.fullmatch(label):
        return others.sums_in(row, fewest_terms=2) > 0
    if others.has_long_sum(row) and not any(map(looks_like_date, row.cells)):
        return True
    fewest_terms = 2 if _GROUP_LABEL.fullmatch(label) else _TERMS_BEYOND_CHANCE
    return _texts(row) == [label] and others.sums_in(row, fewest_terms=fewest_terms) > 0


def _sign_at_the_end(row: Row, above: _Columns, *, is_set_apart: bool) -> str | None:
    """The last row is where totals usually stand, so there weaker signs count too."""
    label, *figures = row.filled
    texts = _texts(row)
    if _LABEL.fullmatch(label):
        label_column = row.cells.index(label)
        is_sum_or_count = above.sums_in(row, fewest_terms=1) or str(above.rows) in figures
        if is_set_apart and (texts == [label] or above.miss_a_cell_in(row)):
            return "an empty row sets it apart"
        if label.endswith((":", "：")):
            return "its label ends with a colon"
        if above.numbers[label_column] == above.rows:
            return "its label stands in a column of numbers"
        if is_sum_or_count and above.miss_a_cell_in(row):
            return "it adds up or counts the rows above it"
    if len(texts) > 1 or amounts(row.cell(0)):
        return None
    lacks_first_cell = not row.cell(0) and above.filled[0] == above.rows
    fewest_terms = _TERMS_BEYOND_CHANCE if texts and not above.has_long_sum(row) else 2
    if (is_set_apart or lacks_first_cell) and above.add_up_to(row, fewest_terms=fewest_terms):
        return "it adds up the rows above it"
    return None


def _refusal(row: Row, sign: str) -> ValueError:
    return ValueError(
        f"{row.place} looks like a total, since {sign}; delete it, or if it is data, move it elsewhere among the rows"
    )
