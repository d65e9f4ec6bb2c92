"""A file's rows, checked from first to last before any is stored. Meanwhile they wait on disk, not in memory."""

import json
import pickle
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import IO

import msgspec
from reach_tables import Layout, Row, Scan, UnreadableText, scan_tables

from reach_batch.batches import Input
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
        """Of the cells' text, so it is the same in another encoding or with another separator."""
        return self._hash.hexdigest()

    def read(self, path: Path, *, sheet: str | None, encoding: str | None) -> None:
        """Raises `InvalidPayload`, which names the bad rows."""
        forms = []
        try:
            for scan in scan_tables(path, self._layout.is_header, encoding=encoding, unwrap=self._layout.names_columns):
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
            self._check()
        except (ValueError, OSError) as error:
            remedy = ", or name its encoding, as in --encoding big5" if isinstance(error, UnreadableText) else ""
            raise InvalidPayload(f"{path}: {error}{remedy}\nNothing was started.") from None

    def __iter__(self) -> Iterator[Input]:
        for row in self._spooled():
            cells = [row.value(column) for column in range(len(self.header))]
            yield Input(row.place, cells, msgspec.Raw(self._payload(row)))

    def _take(self, scan: Scan) -> None:
        self._layout.use_header(scan.header)
        self.header, self.description = scan.header, f"{scan.form}: {self._layout.describe()}"
        self._hash.update(msgspec.json.encode(scan.header))
        for row in scan.rows:
            if self._layout.skips(row):
                continue
            self._layout.study(row)
            self._hash.update(json.dumps([row.cell(column) for column in range(len(scan.header))]).encode())
            pickle.dump(row, self._spool)
            self.rows += 1

    def _check(self) -> None:
        named, bad = [], 0
        for row in self._spooled():
            try:
                "".join(row.cells).encode()  # JSON can spell half a character, which cannot be stored
                self._intake.from_json(self._payload(row))
            except (ValueError, UsageError) as error:
                if (bad := bad + 1) <= _BAD_ROWS_NAMED:
                    named.append(f"\n  {row.place}: {error}")
        if bad:
            raise ValueError(f"{count(bad, 'row')} cannot be used:{''.join(named)}")

    def _spooled(self) -> Iterator[Row]:
        self._spool.seek(0)
        return (pickle.load(self._spool) for _ in range(self.rows))

    def _payload(self, row: Row) -> bytes:
        return json.dumps(self._layout.payload(row), ensure_ascii=False, allow_nan=False).encode()
