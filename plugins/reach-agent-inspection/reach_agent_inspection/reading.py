"""Tickets from a file, as trackers and spreadsheets save them."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from reach_tables import Table, UnreadableText, read_tables

from reach_agent_inspection.columns import ColumnFinder
from reach_agent_inspection.dates import read_dates
from reach_agent_inspection.settings import InspectionSettings
from reach_agent_inspection.text import one_line
from reach_agent_inspection.tickets import Ticket

Record = dict[str, str]

# Jira's "Excel" export puts the parent's key before a sub-task's title, and ends with Jira's own version and build.
_JIRA_PARENT = ".parentIssue"
_JIRA_FOOTER = re.compile(r"Jira \d[\w.-]{0,40}#\d", re.IGNORECASE)


def read_tickets(path: Path, settings: InspectionSettings, *, say: Callable[[str], object] = print) -> list[Ticket]:
    """`say` is told how each table was read. A `ValueError` names the place and the cause."""
    finder = ColumnFinder(settings.columns)
    try:
        tables = read_tables(path, finder.is_header, encoding=settings.encoding, leave_out=_JIRA_PARENT)
    except UnreadableText as error:
        raise ValueError(f'{error}, or name its encoding under [inspection], such as encoding = "big5"') from None
    if not tables:
        raise ValueError(finder.complaint())
    listed: list[tuple[str, Record]] = []
    for table in map(_without_footer, tables):
        columns = finder.locate(table)
        say(_describe(table, columns))
        listed += _records(table, columns)
    records = _without_repeats(listed)
    cells = {place: record["created"] for place, record in records.items() if record.get("created")}
    dates = read_dates(cells, settings.day_first)
    return [Ticket.model_validate({**record, "created": dates.get(place)}) for place, record in records.items()]


def _without_footer(table: Table) -> Table:
    last = [cell for row in table.rows[-1:] for cell in row.cells if cell]
    return replace(table, rows=table.rows[:-1]) if len(last) == 1 and _JIRA_FOOTER.search(last[0]) else table


def _describe(table: Table, columns: dict[str, int]) -> str:
    sources = [
        f'{field} from "{table.header[columns[field]]}"' if field in columns else f"no {field} column"
        for field in Ticket.model_fields
    ]
    return one_line(f"Read {table.form}: {', '.join(sources)}.")


def _records(table: Table, columns: dict[str, int]) -> Iterator[tuple[str, Record]]:
    for row in table.rows:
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
