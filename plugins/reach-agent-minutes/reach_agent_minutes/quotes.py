"""Checks a model's quotes against the text that they are said to come from.

A quote is compared word by word, so letter case, punctuation and markup may differ. What is kept is never the model's
copy but the text's own sentences: `move on Friday` is a true quote of `We will not move on Friday`, and misleads.
"""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import NamedTuple

from reach_agent_minutes.sentences import breaks, lead_in, unmarked

# In these scripts no space marks the end of a word or a name, so each character counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3041-\u30fa\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")


class Excerpt(NamedTuple):
    text: str
    lines_above: int


class Source:
    """A text that is quoted. `name` is what a complaint to the model calls it."""

    def __init__(self, text: str, name: str) -> None:
        self._text, self._name = unicodedata.normalize("NFC", re.sub(r"\r\n?", "\n", text)), name
        self._words = list(_WORD.finditer(self._text))
        folded = [_fold(word[0]) for word in self._words]
        self._joined = f" {' '.join(folded)} "
        self._offsets = list(accumulate((len(word) + 1 for word in folded), initial=0))
        self._breaks = breaks(self._text)

    def sentences(self, quote: str) -> Excerpt:
        """The whole sentences that hold the quote, after their lead-in. A `ValueError` tells the model what to mend."""
        wanted = words(quote)
        if not wanted:
            raise ValueError(f"a quote is empty: copy the words from {self._name}")
        found: dict[str, tuple[int, int]] = {}
        for match in re.finditer(re.escape(f" {' '.join(wanted)}") + "(?= )", self._joined):
            first = bisect_left(self._offsets, match.start())
            start = self._breaks[bisect_right(self._breaks, self._words[first].start()) - 1]
            end = self._breaks[bisect_left(self._breaks, self._words[first + len(wanted) - 1].end())]
            found.setdefault(" ".join(words(self._text[start:end])), (start, end))
        if not found:
            raise ValueError(f"{quote!r} is not in {self._name}: copy one stretch word for word, or drop the item")
        if len(found) > 1 and " ".join(wanted) not in found:
            raise ValueError(f"{quote!r} is in several sentences of {self._name}: quote the whole one that you mean")
        start, end = found.get(" ".join(wanted)) or next(iter(found.values()))
        start = end - len(self._text[start:end].lstrip())
        parts = lead_in(self._text, start), unmarked(self._text[start:end])
        return Excerpt(": ".join(filter(None, parts)), self._text.count("\n", 0, start))


def mentions(text: str, phrase: str) -> bool:
    """Whether the text has the phrase as whole words: `Ana` is not in `analysis`."""
    wanted = words(phrase)
    return bool(wanted) and f" {' '.join(wanted)} " in f" {' '.join(words(text))} "


def words(text: str) -> list[str]:
    return [_fold(word) for word in _WORD.findall(unicodedata.normalize("NFC", text))]


def _fold(word: str) -> str:
    return unicodedata.normalize("NFKC", word).casefold()
