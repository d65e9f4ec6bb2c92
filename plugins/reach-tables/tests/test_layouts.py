"""The tests of reach-batch's input cover the other types."""

from decimal import Decimal

import pytest
from pydantic import TypeAdapter
from reach_tables import Row, layout_for


def payloads(kind, cells):
    layout, rows = layout_for(TypeAdapter(kind).json_schema(), None, "price"), [Row("", [cell]) for cell in cells]
    layout.use_header(["price"])
    for row in rows:
        layout.study(row)
    return [layout.payload(row) for row in rows]


@pytest.mark.parametrize(
    ("kind", "cells", "values"),
    [
        (Decimal, ["1,234.50", "0.10000000000000000001"], ["1234.50", "0.10000000000000000001"]),
        (Decimal | None, ["1.234", "2,50", ""], ["1234", "2.50", None]),
        (float | str, ["007", "free", "1.5", "-"], ["007", "free", "1.5", "-"]),
        (int | str, ["1,234"], ["1,234"]),
    ],
)
def test_a_decimal_is_spelt_like_any_number_and_stays_exact(kind, cells, values):
    assert payloads(kind, cells) == values


def test_a_decimal_that_could_be_two_numbers_is_refused():
    with pytest.raises(ValueError, match="more than one number"):
        payloads(Decimal, ["1,234"])
