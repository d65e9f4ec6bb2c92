"""A batch as a table: every row of its input, in order, with what has become of it."""

import asyncio
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec import json
from reach_tables import ENDINGS, Cell, write_table

from reach_batch.batches import Batch
from reach_batch.rows import Standing, pages, read_inputs, read_standings
from reach_core import Reach, UsageError

_MOST_FIELDS = 100
"""Results with more keys than this, such as counts by word, stay whole in one column."""


def check_ending(path: Path) -> Path:
    if path.suffix.lower() not in ENDINGS:
        raise ValueError(f"the name must end in one of {', '.join(ENDINGS)}")
    return path


async def export(reach: Reach, batch: Batch, path: Path) -> None:
    """The columns depend on all the results, so the rows wait on disk until the last has been read."""
    fields = _Fields()
    with tempfile.TemporaryFile() as spool:
        for numbers in pages(0, batch.plan.rows):
            standings = await read_standings(reach, batch, numbers)
            # The inputs are read last. If retention is deleting the batch this raises, and no row is called pending.
            for row, standing in zip(await read_inputs(batch, numbers), standings, strict=True):
                fields.note(standing.result)
                spool.write(json.encode((row.cells, standing)) + b"\n")
        spool.seek(0)
        is_jsonl = path.suffix.lower() == ".jsonl"
        rows = (
            [*cells, standing.state, *fields.cells(standing.result), standing.reason]
            for cells, standing in map(json.Decoder(tuple[list[Any], Standing]).decode, spool)
        )
        header = _header(batch.plan.header, fields.names)
        try:
            await asyncio.to_thread(write_table, path, _numbered(header) if is_jsonl else header, rows)
        except (ValueError, OSError) as error:
            raise UsageError(f"cannot export to {path}: {error}") from None


class _Fields:
    """The keys of the results, as long as every result is an object."""

    def __init__(self) -> None:
        self._keys: dict[str, None] | None = {}

    @property
    def names(self) -> list[str]:
        return list(self._keys or ())

    def note(self, result: Any) -> None:
        if self._keys is not None and result is not None:
            self._keys = self._keys | dict.fromkeys(result) if isinstance(result, dict) else None
            if self._keys and len(self._keys) > _MOST_FIELDS:
                self._keys = None

    def cells(self, result: Any) -> list[Cell]:
        return [(result or {}).get(key) for key in self._keys] if self._keys else [result]


def _header(columns: list[str], fields: list[str]) -> list[str]:
    """The input keeps its names. An added column whose name is taken gets a prefix."""
    state, result, reason = (f"batch.{name}" if name in columns else name for name in ("state", "result", "reason"))
    taken = {*columns, state, reason}
    return [*columns, state, *([f"result.{name}" if name in taken else name for name in fields] or [result]), reason]


def _numbered(header: Iterable[str]) -> list[str]:
    """An object cannot have a key twice, so the second `Labels` becomes `Labels 2`."""
    names: dict[str, None] = {}
    for name in header:
        unique, times = name, 1
        while unique in names:
            unique = f"{name} {(times := times + 1)}"
        names[unique] = None
    return list(names)
