"""A ticket's text, reduced to what the search for similar tickets needs.

Splitting text into terms is most of that search's work, so the history stores each ticket's `Wording`. What it has
stored is not split again when the rules here change.
"""

import re
import unicodedata
from collections import Counter
from hashlib import sha256
from typing import NamedTuple
from zlib import crc32

import numpy as np
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS  # type: ignore[import-untyped]

from reach_agent_inspection.text import HAN
from reach_agent_inspection.tickets import Ticket

COMPARED_CHARACTERS = 2000  # what follows is mostly logs, which make unrelated tickets look alike
TERM_COUNT = np.dtype([("term", "<u4"), ("count", "<u2")])
"""A term, by its hash, and how often a text has it."""

_WORD = re.compile(rf"[^\W_{HAN}]+(?:\.\d+)*")
_HUMP = re.compile(r"[A-Z]+[a-z]*|[a-z]+")
_HAN_RUN = re.compile(f"[{HAN}]+")


class Wording(NamedTuple):
    """`title` and `body` are arrays of `TERM_COUNT`. Tickets with the same text have the same `fingerprint`."""

    title: bytes
    body: bytes
    fingerprint: bytes

    @classmethod
    def of(cls, ticket: Ticket) -> "Wording":
        title, body = ticket.title[:COMPARED_CHARACTERS], ticket.body[:COMPARED_CHARACTERS]
        return cls(_count(title), _count(body), sha256(f"{title}\0{body}".encode()).digest()[:12])


def _count(text: str) -> bytes:
    counts = Counter(map(crc32, map(str.encode, _terms(text))))
    return np.array(sorted(counts.items()), TERM_COUNT).tobytes()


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
