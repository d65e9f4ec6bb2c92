"""What an adapter remembers of the features that its server refuses.

A feature counts as refused only once a request has succeeded without it. Its name says how far to trust that:

- "temperature": the server named it, so later requests go without.
- "limit once": it holds for this request alone.
- "maybe json_schema": a guess, as any server fails now and then. It has to prove right several times in a row.
"""

from collections import Counter
from collections.abc import Set
from time import monotonic

_GUESS = "maybe "
_PROOFS = 3
_REMEMBERED_FOR = 600  # a server is upgraded, or a gateway routes to another, without a word to us


class Refusals:
    def __init__(self) -> None:
        self._until: dict[str, float] = {}
        self._proofs: Counter[str] = Counter()

    def including(self, blamed: Set[str]) -> frozenset[str]:
        """The features to go without, for a request whose own errors were blamed on `blamed`."""
        remembered = {feature for feature, until in self._until.items() if until > monotonic()}
        return frozenset(remembered | {feature.removeprefix(_GUESS) for feature in blamed})

    def learn(self, blamed: Set[str], *, sent_schema: bool) -> None:
        """A request has succeeded without the features in `blamed`."""
        guesses = {feature for feature in blamed if feature.startswith(_GUESS)}
        if sent_schema and not guesses:  # every guess is about the schema
            self._proofs.clear()
        self._proofs.update(guesses)
        for feature in blamed:
            is_proven = feature not in guesses or self._proofs[feature] >= _PROOFS
            if is_proven and not feature.endswith("once"):
                self._until[feature.removeprefix(_GUESS)] = monotonic() + _REMEMBERED_FOR
