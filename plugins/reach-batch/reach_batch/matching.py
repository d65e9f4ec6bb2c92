"""Whether a file holds the rows that a batch was started with, though it may have been saved in another format."""

from itertools import zip_longest
from typing import Any

from msgspec import json
from reach_tables import is_same_cell

from reach_batch.batches import Batch, Input
from reach_batch.rows import pages, read_inputs
from reach_batch.source import Source


async def has_same_rows(batch: Batch, source: Source) -> bool:
    """The digest tells at once if the text is the same. If it is not, the stored rows are compared one by one."""
    plan = batch.plan
    if plan.digest == source.digest:
        return True
    if not batch.is_stored or plan.rows != source.rows or not _are_same_cells(plan.header, source.header):
        return False
    given = iter(source)
    for numbers in pages(0, plan.rows):
        for stored in await read_inputs(batch, numbers):
            if not _is_same_row(stored, next(given)):
                return False
    return True


def _is_same_row(stored: Input, given: Input) -> bool:
    if not _are_same_cells(stored.cells, given.cells):
        return False
    return _is_same_input(json.decode(stored.payload), json.decode(given.payload))


def _are_same_cells(stored: list[Any], given: list[Any]) -> bool:
    return all(is_same_cell(one, other) for one, other in zip_longest(stored, given))


def _is_same_input(stored: Any, given: Any) -> bool:
    """Text that the agent gets must be the very same: as a version, `1.10` is not `1.1`."""
    if isinstance(stored, dict) and isinstance(given, dict):
        return stored.keys() == given.keys() and all(_is_same_input(stored[key], given[key]) for key in stored)
    if isinstance(stored, str) and isinstance(given, str):
        return stored == given
    return is_same_cell(stored, given)
