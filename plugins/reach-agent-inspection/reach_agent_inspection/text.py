"""How the checks compare Chinese and English text."""

import re
import unicodedata

HAN = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
"""The inside of a character class for scripts that are written without spaces."""

CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")

_WIDE = re.compile(f"[{HAN}]")
_PIECE = re.compile(rf"[{HAN}]|[^\W_{HAN}]+")
_NARROW = {0x3000: 0x20} | {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_INVISIBLE = re.compile("[\xad\u200b-\u200f\u2060\ufeff]")


def fold(text: str) -> str:
    """Drop differences of letter case, character width and spacing."""
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFKC", text)).casefold().split())


def gist(text: str) -> str:
    """The words and Chinese characters alone, folded, with a space between each two."""
    return " ".join(_PIECE.findall(fold(text)))


def narrow(text: str) -> str:
    """Full-width letters, digits and signs as ASCII. Every character keeps its position."""
    return text if text.isascii() else text.translate(_NARROW)


def splits_word(text: str, position: int) -> bool:
    around = text[max(position - 1, 0) : position + 1]
    return len(around) == 2 and around.isascii() and around.isalnum()


def one_line(text: str) -> str:
    """Keep a file's text from posing as a line of output, or from steering the terminal."""
    return CONTROL.sub("\ufffd", " ".join(text.split()))


def length(text: str) -> int:
    """Count characters, a Chinese one as two, so that one limit suits both languages."""
    return len(text) + (0 if text.isascii() else len(_WIDE.findall(text)))
