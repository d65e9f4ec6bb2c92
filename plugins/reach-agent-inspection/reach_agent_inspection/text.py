"""How the checks compare Chinese and English text."""

import re
import unicodedata

HAN = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
"""The inside of a character class for scripts that are written without spaces."""

_WIDE = re.compile(f"[{HAN}]")
_PIECE = re.compile(rf"[{HAN}]|[^\W_{HAN}]+")
_INVISIBLE = re.compile("[\xad\u200b-\u200f\u2060\ufeff]")


def fold(text: str) -> str:
    """Drop differences of letter case, character width and spacing."""
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFKC", text)).casefold().split())


def gist(text: str) -> str:
    """The words and Chinese characters alone, folded, with a space between each two."""
    return " ".join(_PIECE.findall(fold(text)))


def length(text: str) -> int:
    """Count characters, a Chinese one as two, so that one limit suits both languages."""
    return len(text) + (0 if text.isascii() else len(_WIDE.findall(text)))
