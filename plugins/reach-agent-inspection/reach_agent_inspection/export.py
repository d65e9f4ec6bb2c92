"""The report as a spreadsheet, with a row for each ticket."""

from collections.abc import Iterator
from pathlib import Path

from reach_tables import Cell, write_table

from reach_agent_inspection.report import Report, TicketReport
from reach_agent_inspection.tickets import NEAREST
from reach_core import Failure

LONGEST_TITLE = 1000  # a log that was pasted as a title may not fit a cell


def export(report: Report, path: Path) -> None:
    neighbours = [f"{name} {number}" for number in range(1, NEAREST + 1) for name in ("nearest", "score")]
    header = ["id", "title", "status", *(f"{check} check" for check in report.checks), *neighbours]
    try:
        write_table(path, header, (list(_cells(ticket)) for ticket in report.tickets))
    except ValueError as error:
        raise Failure(f"cannot export the report: {error}") from error


def _cells(ticket: TicketReport) -> Iterator[Cell]:
    yield ticket.id
    yield ticket.title if len(ticket.title) <= LONGEST_TITLE else f"{ticket.title[:LONGEST_TITLE]}…"
    yield ticket.status
    for check, status in ticket.checks.items():
        yield "; ".join(finding.message for finding in ticket.findings.get(check, [])) or status
    for neighbour in ticket.nearest:
        yield from (neighbour.id, neighbour.score)
    yield from [None, None] * (NEAREST - len(ticket.nearest))
