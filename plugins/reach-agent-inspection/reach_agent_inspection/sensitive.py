"""Does a sensitive word or a secret appear?"""

from collections.abc import Iterator

from daachorse import MATCH_KIND_LEFTMOST_LONGEST
from daachorse import CharwiseDoubleArrayAhoCorasick as AhoCorasick

from reach_agent_inspection.hiding import Mask
from reach_agent_inspection.secrets import SHAPES, Shape
from reach_agent_inspection.settings import SensitiveRules
from reach_agent_inspection.text import fold, narrow, splits_word
from reach_agent_inspection.tickets import PARTS, Finding, Part, Ticket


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
        """Copies with their secrets hidden."""
        scans = [(ticket, list(self.check(ticket))) for ticket in tickets]
        mask = Mask(scans)
        return [
            ticket.model_copy(update={"title": mask.title(ticket, found), "body": mask.body(ticket, found)})
            for ticket, found in scans
        ]

    def _find_secrets(self, text: str, part: Part) -> Iterator[Finding]:
        narrowed = narrow(text)
        found: dict[str, set[tuple[int, int]]] = {}
        for shape in self._shapes:
            # A user's pattern may itself hold full-width punctuation.
            for spelling in {narrowed} if shape in SHAPES else {narrowed, text}:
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
            if text[start:end] not in self._allowed and not splits_word(text, start) and not splits_word(text, end):
                yield self._words[text[start:end]]
