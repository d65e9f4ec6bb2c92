"""Which earlier tickets are nearest to each ticket?

The score is the cosine of TF-IDF vectors in which title and body weigh the same. Scoring every pair would take
quadratic time, so a ticket is scored only against a shortlist: the earlier tickets that share most of its telling
terms (those that weigh most in it), and the first one with the same text. The constants below bound the work for
each ticket.

The earlier tickets may be a long history. Their terms are touched only by operations on whole arrays.
"""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_matrix  # type: ignore[import-untyped]
from sklearn.feature_extraction.text import TfidfTransformer  # type: ignore[import-untyped]
from sklearn.preprocessing import normalize  # type: ignore[import-untyped]

from reach_agent_inspection.order import chronological
from reach_agent_inspection.tickets import NEAREST, Neighbour, Ticket, labels
from reach_agent_inspection.wording import TERM_COUNT, Wording

Matrix: TypeAlias = Any  # a SciPy CSR matrix

FULL_BODY_TERMS = 20  # a body with fewer weighs less, or all tickets that say "see title" would be similar
TERMS_PER_TICKET = 40
TICKETS_PER_TERM = 200
SHORTLIST = 20
BLOCK = 500


def find_nearest(tickets: list[Ticket], *, known: Mapping[str, Wording] | None = None) -> list[list[Neighbour]]:
    """For each ticket, its nearest earlier ones, best first.

    `known`, if given, holds these tickets and others, by id and from the earliest on.
    """
    if known:
        corpus, names = list(known.values()), list(known)
        place = {name: row for row, name in enumerate(names)}
        rows = [place[ticket.id] for ticket in tickets]
    else:
        order, label = chronological(tickets), labels(tickets)
        corpus, names = [Wording.of(tickets[number]) for number in order], [label[number] for number in order]
        rows = np.argsort(order).tolist()
    found: dict[int, list[Neighbour]] = {row: [] for row in rows}
    for row, earlier, score in _matches(corpus, rows):
        if len(found[row]) < NEAREST:
            found[row].append(Neighbour(id=names[earlier], score=score))
    return list(found.values())


def _matches(corpus: list[Wording], rows: list[int]) -> Iterator[tuple[int, int, float]]:
    """Yield `(row, earlier row, score)`, each row's best first."""
    if not any(wording.title or wording.body for wording in corpus):
        return
    first = {wording.fingerprint: row for row, wording in reversed(list(enumerate(corpus)))}
    vectors = _vectorize(corpus)
    telling, postings = _index(vectors, rows)
    for start in range(0, len(rows), BLOCK):
        block = np.array(rows[start : start + BLOCK])
        overlap = telling[start : start + BLOCK] @ postings
        # Only earlier tickets count: zero each cell whose column is not before its own ticket's row.
        overlap.data[overlap.indices >= np.repeat(block, np.diff(overlap.indptr))] = 0
        overlap.eliminate_zeros()
        within, others = _keep_largest(overlap, SHORTLIST).nonzero()
        pairs = set(zip(block[within].tolist(), others.tolist(), strict=True))
        pairs |= {(row, same) for row in block.tolist() if (same := first[corpus[row].fingerprint]) < row}
        if pairs:
            later, earlier = np.array(list(pairs)).T
            scores = np.asarray(vectors[later].multiply(vectors[earlier]).sum(axis=1), float).ravel().round(3)
            best = np.lexsort((earlier, -scores))
            yield from zip(later[best].tolist(), earlier[best].tolist(), scores[best].tolist(), strict=True)


def _index(vectors: Matrix, rows: list[int]) -> tuple[Matrix, Matrix]:
    """The telling terms of these rows, and for each of those terms the tickets in which it weighs most."""
    is_shared = np.bincount(vectors.indices) > 1
    own = vectors[rows]
    own.data[~is_shared[own.indices]] = 0
    own.eliminate_zeros()
    telling = _keep_largest(own, TERMS_PER_TICKET)
    terms = np.unique(telling.indices)
    return telling[:, terms], _keep_largest(vectors[:, terms].T.tocsr(), TICKETS_PER_TERM)


def _vectorize(corpus: list[Wording]) -> Matrix:
    titles, bodies = _count_terms(corpus)
    weights = TfidfTransformer(sublinear_tf=True).fit(titles + bodies)
    titles, bodies = weights.transform(titles, copy=False), weights.transform(bodies, copy=False)
    lengths = np.diff(bodies.indptr)
    bodies.data *= np.repeat(np.minimum(lengths / FULL_BODY_TERMS, 1, dtype=np.float32), lengths)
    return normalize(titles + bodies, copy=False)


def _count_terms(corpus: list[Wording]) -> tuple[Matrix, Matrix]:
    """For titles and for bodies, a matrix with a row for each ticket and a column for each term."""
    parts = [wording.title for wording in corpus] + [wording.body for wording in corpus]
    cells = np.frombuffer(b"".join(parts), TERM_COUNT)
    starts = np.cumsum([0, *map(len, parts)]) // TERM_COUNT.itemsize
    _, columns = np.unique(cells["term"], return_inverse=True)
    counts = csr_matrix((cells["count"].astype(np.float32), columns, starts))
    return counts[: len(corpus)], counts[len(corpus) :]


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
