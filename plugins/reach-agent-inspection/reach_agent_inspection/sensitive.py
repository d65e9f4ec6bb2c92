"""Does a sensitive word or a secret appear?"""

from collections.abc import Iterable, Iterator

from daachorse import MATCH_KIND_LEFTMOST_LONGEST
from daachorse import CharwiseDoubleArrayAhoCorasick as AhoCorasick

from reach_agent_inspection.secrets import SHAPES, Shape
from reach_agent_inspection.settings import SensitiveRules
from reach_agent_inspection.text import fold
from reach_agent_inspection.tickets import PARTS, Finding, Part, Ticket

HIDDEN = "[hidden]"

# One character for one, so that a span in the narrowed text is the same span in the ticket.
_NARROW = {0x3000: 0x20} | {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}


class Scanner:
    """Finds what the rules forbid. Words are named in a finding; secrets are only located."""

    def __init__(self, rules: SensitiveRules) -> None:
        self._shapes = (*SHAPES, *(Shape(name, pattern) for name, pattern in rules.patterns.items()))
        self._allowed = {fold(phrase) for phrase in rules.allow}
        self._words = {fold(word): word for word in rules.words}
        # An allowed phrase takes part in the search, where it wins over the shorter word inside it.
        self._search = AhoCorasick([*self._allowed | self._words.keys()], MATCH_KIND_LEFTMOST_LONGEST)

    def check(self, ticket: Ticket) -> Iterator[Finding]:
        for part in PARTS:
            text = getattr(ticket, part)
            yield from self._find_secrets(text, part)
            for word in dict.fromkeys(self._find_words(fold(text))):
                yield Finding(rule="word", message=f'the word "{word}" in the {part}', part=part)

    def redact(self, tickets: list[Ticket]) -> list[Ticket]:
        """Copies in which no secret of any of these tickets appears."""
        mask = Mask(secret for ticket in tickets for secret in secrets_of(ticket, self.check(ticket)))
        return [ticket.model_copy(update={part: mask(getattr(ticket, part)) for part in PARTS}) for ticket in tickets]

    def _find_secrets(self, text: str, part: Part) -> Iterator[Finding]:
        narrow = _narrow(text)
        found: dict[str, set[tuple[int, int]]] = {}
        for shape in self._shapes:
            # A user's pattern may itself hold full-width punctuation.
            for spelling in {narrow} if shape in SHAPES else {narrow, text}:
                for start, end in shape.spans(spelling):
                    if fold(text[start:end]) not in self._allowed:
                        found.setdefault(shape.name, set()).add((start, end))
        for name, spans in found.items():
            line = text.count("\n", 0, min(spans)[0]) + 1
            place = "the title" if part == "title" else f"line {line} of the body"
            more = f", and {len(spans) - 1} more" if len(spans) > 1 else ""
            yield Finding(rule="secret", message=f"{name} in {place}{more}", part=part, spans=sorted(spans))

    def _find_words(self, text: str) -> Iterator[str]:
        for start, end, _ in self._search.find(text):
            if text[start:end] not in self._allowed and not _splits_word(text, start) and not _splits_word(text, end):
                yield self._words[text[start:end]]


class Mask:
    """Hides known secrets wherever they appear, also where nothing around them gives them away."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._search = AhoCorasick([*set(map(_narrow, secrets))])

    def __call__(self, text: str) -> str:
        matches = self._search.find_overlapping(_narrow(text))
        pieces: list[str] = []
        done = 0
        for start, end, _ in sorted(matches):
            if start >= done:
                pieces += text[done:start], HIDDEN
            done = max(done, end)
        return "".join(pieces) + text[done:]


def secrets_of(ticket: Ticket, findings: Iterable[Finding]) -> Iterator[str]:
    """The values that these findings locate."""
    for finding in findings:
        for start, end in finding.spans or ():
            yield (ticket.title if finding.part == "title" else ticket.body)[start:end]


def _narrow(text: str) -> str:
    return text if text.isascii() else text.translate(_NARROW)


def _splits_word(text: str, position: int) -> bool:
    around = text[max(position - 1, 0) : position + 1]
    return len(around) == 2 and around.isascii() and around.isalnum()
