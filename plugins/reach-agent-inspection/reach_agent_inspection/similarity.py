"""Which earlier tickets are nearest to each ticket?

The score is the cosine of TF-IDF vectors in which title and body weigh the same. Scoring every pair would take
quadratic time, so a ticket is scored only against a shortlist: the earlier tickets that share most of its telling
terms, and the first one with the same text. The constants below bound the work for each ticket.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from sklearn.feature_extraction.text import (  # type: ignore[import-untyped]
    ENGLISH_STOP_WORDS,
    CountVectorizer,
    TfidfTransformer,
)
from sklearn.preprocessing import normalize  # type: ignore[import-untyped]

from reach_agent_inspection.order import chronological
from reach_agent_inspection.text import HAN
from reach_agent_inspection.tickets import NEAREST, Neighbour, Ticket, labels

Matrix: TypeAlias = Any  # a SciPy CSR matrix

COMPARED_CHARACTERS = 2000  # what follows is mostly logs, which make unrelated tickets look alike
FULL_BODY_TERMS = 20  # a body with fewer weighs less, or all tickets that say "see title" would be similar
TERMS_PER_TICKET = 40
TICKETS_PER_TERM = 200
SHORTLIST = 20
BLOCK = 500

_WORD = re.compile(rf"[^\W_{HAN}]+(?:\.\d+)*")
_HUMP = re.compile(r"[A-Z]+[a-z]*|[a-z]+")
_HAN_RUN = re.compile(f"[{HAN}]+")


def find_nearest(tickets: list[Ticket], *, known: Sequence[Ticket] = ()) -> list[list[Neighbour]]:
    """For each ticket, its nearest earlier ones, best first. `known`, if given, holds these too and sets the order."""
    if known:
        corpus, names = list(known), [ticket.id for ticket in known]
        place = {name: row for row, name in enumerate(names)}
        rows = [place[ticket.id] for ticket in tickets]
    else:
        order, label = chronological(tickets), labels(tickets)
        corpus, names = [tickets[number] for number in order], [label[number] for number in order]
        rows = np.argsort(order).tolist()
    found: dict[int, list[Neighbour]] = {row: [] for row in rows}
    for row, earlier, score in _matches(corpus, rows):
        if len(found[row]) < NEAREST:
            found[row].append(Neighbour(id=names[earlier], score=score))
    return list(found.values())


def _matches(corpus: list[Ticket], rows: list[int]) -> Iterator[tuple[int, int, float]]:
    """Yield `(row, earlier row, score)`, each row's best first."""
    texts = [(ticket.title[:COMPARED_CHARACTERS], ticket.body[:COMPARED_CHARACTERS]) for ticket in corpus]
    if not any(_terms(part) for text in texts for part in text):
        return
    first = {text: row for row, text in reversed(list(enumerate(texts)))}
    vectors = _vectorize(texts)
    shared = vectors[:, np.flatnonzero(np.bincount(vectors.indices) > 1)]
    telling = _keep_largest(shared, TERMS_PER_TICKET)
    postings = _keep_largest(telling.T.tocsr(), TICKETS_PER_TERM)
    for start in range(0, len(rows), BLOCK):
        block = np.array(rows[start : start + BLOCK])
        overlap = telling[block] @ postings
        overlap.data[overlap.indices >= np.repeat(block, np.diff(overlap.indptr))] = 0
        overlap.eliminate_zeros()
        within, others = _keep_largest(overlap, SHORTLIST).nonzero()
        pairs = set(zip(block[within].tolist(), others.tolist(), strict=True))
        pairs |= {(row, first[texts[row]]) for row in block.tolist() if first[texts[row]] < row}
        if pairs:
            later, earlier = np.array(list(pairs)).T
            scores = np.asarray(vectors[later].multiply(vectors[earlier]).sum(axis=1), float).ravel().round(3)
            best = np.lexsort((earlier, -scores))
            yield from zip(later[best].tolist(), earlier[best].tolist(), scores[best].tolist(), strict=True)


def _vectorize(texts: list[tuple[str, str]]) -> Matrix:
    counts = CountVectorizer(analyzer=_terms, dtype=np.float32).fit_transform(part for text in texts for part in text)
    titles, bodies = counts[::2], counts[1::2]
    weights = TfidfTransformer(sublinear_tf=True).fit(titles + bodies)
    fullness = np.minimum(np.diff(bodies.indptr) / FULL_BODY_TERMS, 1, dtype=np.float32)
    return normalize(weights.transform(titles) + weights.transform(bodies).multiply(fullness[:, None]).tocsr())


def _terms(text: str) -> list[str]:
    """Words, the parts of camelCase names, and each Chinese character alone and with the next."""
    text = unicodedata.normalize("NFKC", text)
    words = _WORD.findall(text)
    words += [hump for word in words if not (word[1:].islower() or word.isupper()) for hump in _humps(word)]
    terms = [term for term in map(str.lower, words) if term not in ENGLISH_STOP_WORDS]
    for run in _HAN_RUN.findall(text):
        terms += *run, *map(str.__add__, run, run[1:])
    return terms


def _humps(word: str) -> list[str]:
    humps = _HUMP.findall(word)
    return humps if len(humps) > 1 and word.isascii() else []


def _keep_largest(matrix: Matrix, count: int) -> Matrix:
    """A copy with only the `count` largest values of each row; of equal ones, the leftmost."""
    kept = matrix.copy()
    for row in np.flatnonzero(np.diff(kept.indptr) > count):
        cells = slice(kept.indptr[row], kept.indptr[row + 1])
        values = kept.data[cells]
        least = np.partition(values, -count)[-count]
        values[values < least] = 0
        best = np.flatnonzero(values)
        values[best[np.lexsort((kept.indices[cells][best], -values[best]))[count:]]] = 0
    kept.eliminate_zeros()
    return kept
