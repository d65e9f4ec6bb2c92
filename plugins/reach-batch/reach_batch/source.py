"""A file's rows, checked from first to last before any is stored. Meanwhile they wait on disk, not in memory."""

import json
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import IO

import msgspec
from reach_tables import Row, Scan, UnreadableText, scan_tables

from reach_batch.batches import Input
from reach_batch.columns import Layout
from reach_core import InvalidPayload, UsageError
from reach_core.cli import Intake, count

_BAD_ROWS_NAMED = 10


class Source:
    """`spool` is an empty temporary file."""

    def __init__(self, intake: Intake, layout: Layout, spool: IO[bytes]) -> None:
        self.header: list[str] = []
        self.rows = 0
        self.description = ""
        self._intake = intake
        self._layout = layout
        self._spool = spool
        self._hash = sha256()

    @property
    def digest(self) -> str:
        """Of the cells, so it is the same if the table is saved again in another way."""
        return self._hash.hexdigest()

    def read(self, path: Path, *, sheet: str | None, encoding: str | None) -> None:
        """Raises `InvalidPayload`, which names the bad rows."""
        forms = []
        try:
            for scan in scan_tables(path, self._layout.is_header, encoding=encoding):
                if not sheet or scan.form.casefold() == f"sheet {sheet}".casefold():
                    forms.append(scan.form)
                    if len(forms) == 1:
                        self._take(scan)
            if len(forms) > 1:
                raise ValueError(f"it has several tables ({', '.join(forms)}); --sheet NAME picks a workbook's")
            if not forms:
                raise ValueError(
                    f'in a sheet "{sheet}", {self._layout.complaint()}' if sheet else self._layout.complaint()
                )
            if not self.rows:
                raise ValueError("it has a header and no rows")
        except (ValueError, OSError) as error:
            remedy = ", or name its encoding, as in --encoding big5" if isinstance(error, UnreadableText) else ""
            raise InvalidPayload(f"{path}: {error}{remedy}\nNothing was started.") from None

    def __iter__(self) -> Iterator[Input]:
        self._spool.seek(0)
        return map(msgspec.json.Decoder(Input).decode, self._spool)

    def _take(self, scan: Scan) -> None:
        self._layout.use_header(scan.header)
        self.header, self.description = scan.header, f"{scan.form}: {self._layout.describe()}"
        self._hash.update(msgspec.json.encode(scan.header))
        named, bad = [], 0
        for row in scan.rows:
            try:
                self._add(row)
            except (ValueError, UsageError) as error:
                if (bad := bad + 1) <= _BAD_ROWS_NAMED:
                    named.append(f"\n  {row.place}: {error}")
        if bad:
            raise ValueError(f"{count(bad, 'row')} cannot be used:{''.join(named)}")

    def _add(self, row: Row) -> None:
        payload = json.dumps(self._layout.payload(row), ensure_ascii=False, allow_nan=False).encode()
        self._intake.from_json(payload)
        columns = range(len(self.header))
        stored = Input(row.place, [row.value(column) for column in columns], msgspec.Raw(payload))
        self._spool.write(msgspec.json.encode(stored) + b"\n")
        self._hash.update(msgspec.json.encode([row.cell(column) for column in columns]))
        self.rows += 1
