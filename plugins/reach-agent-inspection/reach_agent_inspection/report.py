"""The result of an inspection. It holds no time and no task id, so the same tickets give the same report."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal

from pydantic import Field

from reach_agent_inspection.text import one_line
from reach_agent_inspection.tickets import Data, Finding, Neighbour

Status = Literal["passed", "flagged", "unchecked"]
LISTED = 40
TITLE_WIDTH = 100


class Tally(Data):
    passed: int = 0
    flagged: int = 0
    unchecked: int = 0

    @classmethod
    def of(cls, statuses: Iterable[Status]) -> "Tally":
        return cls.model_validate(Counter(statuses))


class TicketReport(Data):
    """A ticket is `passed` only if every check passed it. Its `title` is withheld unless it is known to be safe."""

    id: str
    title: str
    status: Status
    checks: dict[str, Status]
    findings: dict[str, list[Finding]]
    nearest: list[Neighbour] = Field(default_factory=list)


class Report(Data):
    """`errors` says, for each check that left tickets unchecked, why. `notes` says what the tickets lacked."""

    summary: Tally
    checks: dict[str, Tally]
    errors: dict[str, list[str]]
    notes: list[str] = Field(default_factory=list)
    tickets: list[TicketReport]

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        width = max(map(len, self.checks))
        held = [ticket for ticket in self.tickets if ticket.status != "passed"]
        held.sort(key=lambda ticket: not any(check.endswith("sensitive") for check in ticket.findings))
        for ticket in held[:LISTED]:
            title = one_line(ticket.title)
            yield f"{one_line(ticket.id)}  {title[:TITLE_WIDTH]}{'…' if len(title) > TITLE_WIDTH else ''}".rstrip()
            for check, status in ticket.checks.items():
                notes = [finding.message for finding in ticket.findings.get(check, [])]
                for note in [status] if status == "unchecked" else notes:
                    yield f"  {check:<{width}}  {one_line(note)}"
        if len(held) > LISTED:
            yield f"… and {len(held) - LISTED:,} more; --json lists every ticket"
        if held:
            yield ""
        yield f"{'check':<{width}}  {'passed':>9}{'flagged':>9}{'unchecked':>11}"
        for check, tally in self.checks.items():
            yield f"{check:<{width}}  {tally.passed:>9,}{tally.flagged:>9,}{tally.unchecked:>11,}"
        yield ""
        yield from self.notes
        for check, reasons in self.errors.items():
            yield f"The {check} check failed: {one_line(reasons[0])}"
        count, total = len(self.tickets), self.summary
        noun = "ticket" if count == 1 else "tickets"
        yield f"{count:,} {noun}: {total.passed:,} passed, {total.flagged:,} flagged, {total.unchecked:,} unchecked"
