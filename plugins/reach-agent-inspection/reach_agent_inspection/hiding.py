"""Takes the secrets that a scan found out of tickets.

A secret is hidden where it was found. What happens to the same text in other places depends on the secret. One that
cannot occur by chance, such as a token, is hidden everywhere. One that can, such as the password `admin`, is left
alone in other tickets: it means something else there, and anyone could fill the gaps from the words around them.
"""

import re
from collections.abc import Iterable, Iterator

from daachorse import CharwiseDoubleArrayAhoCorasick as AhoCorasick

from reach_agent_inspection.text import narrow, splits_word
from reach_agent_inspection.tickets import Finding, Part, Ticket

HIDDEN = "[hidden]"

Span = tuple[int, int]


class Mask:
    """Built from each ticket with the findings of its scan."""

    def __init__(self, scans: Iterable[tuple[Ticket, list[Finding]]]) -> None:
        secrets = {narrow(secret) for ticket, findings in scans for secret in secrets_of(ticket, findings)}
        self._distinctive = AhoCorasick([secret for secret in secrets if _is_distinctive(secret)])

    def title(self, ticket: Ticket, findings: list[Finding]) -> str:
        """Withheld whole if it repeats a password of its own ticket that a gap would give away."""
        found = _spans(findings, "title")
        if set(_repeats(ticket.title, ticket, findings)) - set(found):
            return HIDDEN
        return self.text(ticket.title, found)

    def body(self, ticket: Ticket, findings: list[Finding]) -> str:
        return self.text(ticket.body, [*_spans(findings, "body"), *_repeats(ticket.body, ticket, findings)])

    def text(self, text: str, spans: Iterable[Span] = ()) -> str:
        """Hide these spans, and every distinctive secret."""
        matches = [(start, end) for start, end, _ in self._distinctive.find_overlapping(narrow(text))]
        pieces: list[str] = []
        done = 0
        for start, end in sorted([*spans, *matches]):
            if start >= done:
                pieces += text[done:start], HIDDEN
            done = max(done, end)
        return "".join(pieces) + text[done:]


def secrets_of(ticket: Ticket, findings: Iterable[Finding]) -> Iterator[str]:
    """The values that these findings locate."""
    for finding in findings:
        for start, end in finding.spans or ():
            yield (ticket.title if finding.part == "title" else ticket.body)[start:end]


def _is_distinctive(secret: str) -> bool:
    """Longer than words are, a long number, or letters mixed with digits or signs."""
    mixed = re.search(r"[A-Za-z]", secret) and re.search(r"[\d@#$%^&*!]", secret)
    return len(secret) >= 20 or sum(map(str.isdigit, secret)) >= 11 or (len(secret) >= 8 and bool(mixed))


def _spans(findings: list[Finding], part: Part) -> list[Span]:
    return [span for finding in findings if finding.part == part for span in finding.spans or ()]


def _repeats(text: str, ticket: Ticket, findings: list[Finding]) -> Iterator[Span]:
    """Where the text has, as a whole word, one of the ticket's secrets that could occur by chance."""
    secrets = {narrow(secret) for secret in secrets_of(ticket, findings)}
    if ordinary := [secret for secret in secrets if not _is_distinctive(secret)]:
        text = narrow(text)
        for start, end, _ in AhoCorasick(ordinary).find_overlapping(text):
            if not splits_word(text, start) and not splits_word(text, end):
                yield start, end
