"""Tickets from a file, as trackers and spreadsheets save them."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

from reach_tables import Scan, Table, UnreadableText, scan_tables

from reach_agent_inspection.columns import ColumnFinder
from reach_agent_inspection.dates import read_dates
from reach_agent_inspection.settings import InspectionSettings
from reach_agent_inspection.text import one_line
from reach_agent_inspection.tickets import Ticket

Record = dict[str, str]

# Jira's "Excel" export puts the parent's key before a sub-task's title, and ends with Jira's own version and build.
_JIRA_PARENT = ".parentIssue"
_JIRA_FOOTER = re.compile(r"^Generated (?:at|by) .* using Jira \d|Jira \d[\w.-]{0,40}#\d+-\w", re.IGNORECASE)


def read_tickets(
    path: Path, settings: InspectionSettings, *, most: int | None = None, say: Callable[[str], object] = print
) -> list[Ticket]:
    """A `ValueError` names the place and the cause.

    A table with more than `most` tickets is refused before the rest is read. `say` is told how each table was read.
    """
    finder = ColumnFinder(settings.columns)
    scans = scan_tables(path, finder.is_header, encoding=settings.encoding, is_note=_is_footer, leave_out=_JIRA_PARENT)
    try:
        with closing(scans):
            tables = [_collect(scan, finder, most) for scan in scans]
    except UnreadableText as error:
        raise ValueError(f'{error}, or name its encoding under [inspection], such as encoding = "big5"') from None
    if not tables:
        raise ValueError(finder.complaint())
    listed: list[tuple[str, Record]] = []
    for table in tables:
        columns = finder.locate(table)
        say(_describe(table, columns))
        listed += _records(table, columns)
    records = _without_repeats(listed)
    cells = {place: record["created"] for place, record in records.items() if record.get("created")}
    dates = read_dates(cells, settings.day_first)
    return [Ticket.model_validate({**record, "created": dates.get(place)}) for place, record in records.items()]


def _collect(scan: Scan, finder: ColumnFinder, most: int | None) -> Table:
    """A formula that was filled down below the tickets makes no ticket, unless it is to give a title or a body."""
    texts = finder.text_columns(scan.header)
    tickets = (row for row in scan.rows if not row.has_only_faults or any(map(row.fault, texts)))
    rows = list(islice(tickets, None if most is None else most + 1))
    if most is not None and len(rows) > most:
        raise ValueError(
            f"the file has more than the {most:,} tickets that fit one report; split it, or raise limits.payload_bytes"
        )
    return Table(scan.header, rows, scan.form)


def _is_footer(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return len(filled) == 1 and bool(_JIRA_FOOTER.search(filled[0]))


def _describe(table: Table, columns: dict[str, int]) -> str:
    sources = [
        f'{field} from "{table.header[columns[field]]}"' if field in columns else f"no {field} column"
        for field in Ticket.model_fields
    ]
    return one_line(f"Read {table.form}: {', '.join(sources)}.")


def _records(table: Table, columns: dict[str, int]) -> Iterator[tuple[str, Record]]:
    for row in table.rows:
        for number in columns.values():
            if fault := row.fault(number):
                raise ValueError(f'{row.place}: column "{table.header[number]}": {fault}')
        record = {field: row.cell(number) for field, number in columns.items()}
        record["id"] = re.sub(r"^(\d+)\.0$", r"\1", record.get("id", ""))
        yield row.place, record


def _without_repeats(records: Iterable[tuple[str, Record]]) -> dict[str, Record]:
    """A ticket that is listed twice counts once. Two different tickets cannot share an id."""
    kept: dict[str, Record] = {}
    places: dict[str, str] = {}
    for place, record in records:
        first = places.setdefault(record["id"], place) if record["id"] else place
        if kept.setdefault(first, record) != record:
            raise ValueError(f"{first} and {place} hold different tickets with the same id, {record['id'][:40]!r}")
    return kept
