"""One report from the answers of all checks, with every secret that was found taken out."""

from collections.abc import Mapping

from reach_agent_inspection.hiding import HIDDEN, Mask
from reach_agent_inspection.order import notes_on_order
from reach_agent_inspection.report import Report, Status, Tally, TicketReport
from reach_agent_inspection.tickets import Answer, Finding, Neighbour, Ticket, labels


def assemble(tickets: list[Ticket], answers: Mapping[str, list[Answer]], nearest: list[list[Neighbour]]) -> Report:
    """`answers` holds, for each check, one answer a ticket."""
    scans = zip(tickets, answers["sensitive"], strict=True)
    mask = Mask((ticket, scan) for ticket, scan in scans if isinstance(scan, list))
    entries = [
        _entry(label, ticket, dict(zip(answers, own, strict=True)), neighbours, mask)
        for label, ticket, neighbours, *own in zip(labels(tickets), tickets, nearest, *answers.values(), strict=True)
    ]
    reasons = {check: {answer for answer in column if isinstance(answer, str)} for check, column in answers.items()}
    return Report(
        summary=Tally.of(entry.status for entry in entries),
        checks={check: Tally.of(entry.checks[check] for entry in entries) for check in answers},
        errors={check: sorted(map(mask.text, given)) for check, given in reasons.items() if given},
        notes=list(notes_on_order(tickets)),
        tickets=entries,
    )


def _entry(
    label: str, ticket: Ticket, answers: dict[str, Answer], nearest: list[Neighbour], mask: Mask
) -> TicketReport:
    checks = {check: _status(answer) for check, answer in answers.items()}
    # All of the ticket's text is withheld if a secret may be in it at an unknown place: after a scan that failed, or a
    # finding of the model, which gives no positions.
    unsafe = checks["sensitive"] == "unchecked" or checks.get("model.sensitive", "passed") != "passed"

    def show(text: str) -> str:
        return HIDDEN if unsafe else mask.text(text)

    findings = {
        check: [
            Finding(rule=each.rule, message=show(each.message)) if each.rule == "judged" else each for each in found
        ]
        for check, found in answers.items()
        if found and isinstance(found, list)
    }
    status: Status = "flagged" if findings else "unchecked" if "unchecked" in checks.values() else "passed"
    title = HIDDEN if unsafe else mask.title(ticket, findings.get("sensitive", []))
    return TicketReport(id=label, title=title, status=status, checks=checks, findings=findings, nearest=nearest)


def _status(answer: Answer) -> Status:
    return "unchecked" if isinstance(answer, str) else "flagged" if answer else "passed"
