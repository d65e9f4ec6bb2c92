"""The page of differences. It is one file with no script, and its template escapes every value."""

import re
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from reach_core.cli import printable
from reach_eval import wording
from reach_eval.report import Report

_WORDS = re.compile(r"[A-Za-z0-9_]+|\s+|.", re.DOTALL)
_MOST_WORDS = 1500
"""Finding differences takes time with the square of this, so the middle of longer texts is marked as a whole."""


class Piece(NamedTuple):
    text: str
    differs: bool


def render(report: Report) -> str:
    templates = Environment(loader=PackageLoader("reach_eval"), autoescape=True, undefined=StrictUndefined)
    page = templates.get_template("page.html").render(
        report=report,
        wording=wording,
        side_by_side=side_by_side,
        notable=report.notable_cases,
        same=[case for case in report.cases if not case.is_notable],
    )
    return printable(page)


def side_by_side(before: Any, after: Any, *, marked: bool) -> tuple[list[Piece], list[Piece]]:
    texts = wording.as_text(before), wording.as_text(after)
    if not marked:
        return [Piece(texts[0], False)], [Piece(texts[1], False)]
    old, new = map(_WORDS.findall, texts)
    start = _common(old, new)
    end = _common(old[start:][::-1], new[start:][::-1])
    head, tail = Piece("".join(old[:start]), False), Piece("".join(old[len(old) - end :]), False)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if max(len(old), len(new)) > _MOST_WORDS:
        old, new = ["".join(old)], ["".join(new)]
    changes = SequenceMatcher(str.isspace, old, new).get_opcodes()
    left = [Piece("".join(old[a:b]), kind != "equal") for kind, a, b, _, _ in changes]
    right = [Piece("".join(new[a:b]), kind != "equal") for kind, _, _, a, b in changes]
    return [head, *left, tail], [head, *right, tail]


def _common(old: list[str], new: list[str]) -> int:
    """How many words both begin with."""
    return next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
