"""One report from the answers of all checks, with every secret that was found taken out."""

from collections.abc import Mapping

from reach_agent_inspection.report import Report, Status, Tally, TicketReport
from reach_agent_inspection.sensitive import HIDDEN, Mask, secrets_of
from reach_agent_inspection.tickets import Finding, Ticket, labels

Answer = list[Finding] | str
"""What a check found in one ticket, or why it could not look."""


def assemble(tickets: list[Ticket], answers: Mapping[str, list[Answer]]) -> Report:
    """`answers` holds, for each check, one answer a ticket."""
    scans = zip(tickets, answers["sensitive"], strict=True)
    mask = Mask(secret for ticket, scan in scans if isinstance(scan, list) for secret in secrets_of(ticket, scan))
    entries = [
        _entry(label, ticket, dict(zip(answers, own, strict=True)), mask)
        for label, ticket, *own in zip(labels(tickets), tickets, *answers.values(), strict=True)
    ]
    reasons = {check: {answer for answer in column if isinstance(answer, str)} for check, column in answers.items()}
    return Report(
        summary=Tally.of(entry.status for entry in entries),
        checks={check: Tally.of(entry.checks[check] for entry in entries) for check in answers},
        errors={check: sorted(map(mask, given)) for check, given in reasons.items() if given},
        tickets=entries,
    )


def _entry(label: str, ticket: Ticket, answers: dict[str, Answer], mask: Mask) -> TicketReport:
    checks = {check: _status(answer) for check, answer in answers.items()}
    # A model does not say where the sensitive content is, and a failed scan does not say whether there is any.
    unsafe = checks["sensitive"] == "unchecked" or checks.get("model.sensitive", "passed") != "passed"

    def show(text: str) -> str:
        return HIDDEN if unsafe else mask(text)

    findings = {
        check: [
            Finding(rule=each.rule, message=show(each.message)) if each.rule == "judged" else each for each in found
        ]
        for check, found in answers.items()
        if found and isinstance(found, list)
    }
    status: Status = "flagged" if findings else "unchecked" if "unchecked" in checks.values() else "passed"
    return TicketReport(id=label, title=show(ticket.title), status=status, checks=checks, findings=findings)


def _status(answer: Answer) -> Status:
    return "unchecked" if isinstance(answer, str) else "flagged" if answer else "passed"
