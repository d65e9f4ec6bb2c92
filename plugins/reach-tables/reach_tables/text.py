"""A file as lines of text, which can be read more than once without being held in memory."""

import io
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO, TextIO

import chardet

# With more to choose from, a file with few accents is misread: "José" is then taken for Cyrillic.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "gb18030", "cp1252")

_SAMPLE_WORDS = 20_000
# In GBK, the byte after one that is not ASCII may be a digit or a sign, and is still part of the character.
_WORD_BEYOND_ASCII = re.compile(rb"[A-Za-z]{0,8}(?:[\x80-\xff][0-9@-~]?[A-Za-z]{0,8})+")
_CODE_FENCE = re.compile(r"```\w*(\n.*\n)```\s*", re.DOTALL)  # around text copied from a chat


class UnreadableText(ValueError):
    """The file is not text in the encoding that was named or detected."""


class Text:
    """Each iteration starts at the top. They share one position in the file, so only the newest may be continued."""

    def __init__(self, file: BinaryIO, encoding: str | None) -> None:
        self.encoding = (encoding or _detect(file)).lower()
        try:
            self._file: TextIO = io.TextIOWrapper(file, self.encoding)
        except LookupError:
            raise _unreadable(f"{self.encoding} text") from None
        if "\0" in self.start.partition("\n")[0]:  # a picture, or UTF-16 without its mark
            raise _unreadable(f"{self.encoding} text")
        if self.start.startswith("```") and (fenced := _CODE_FENCE.fullmatch("".join(self))):
            self.close()
            self._file = io.StringIO(fenced[1])

    def close(self) -> None:
        self._file.close()

    @property
    def start(self) -> str:
        """The first few lines that are not blank."""
        return "".join(islice(filter(str.strip, self), 10))

    def __iter__(self) -> Iterator[str]:
        self._file.seek(0)
        try:
            for line in iter(self._file.readline, ""):
                yield line.removeprefix("\ufeff")  # files that were joined each bring their byte order mark
        except UnicodeError:
            raise _unreadable(f"{self.encoding} text") from None


def _detect(file: BinaryIO) -> str:
    sample = _sample(file)
    encoding = chardet.detect(sample, include_encodings=ENCODINGS, max_bytes=len(sample) + 1)["encoding"]
    if not encoding:
        raise _unreadable("text")
    return encoding


def _sample(file: BinaryIO) -> bytes:
    """The words that are not plain ASCII, each once. A file of English or logs would drown them out."""
    if (mark := file.read(2)) in (BOM_UTF16_LE, BOM_UTF16_BE):  # such text cannot be cut into words by its bytes
        return mark
    file.seek(0)
    words = (word[0] for line in file if not line.isascii() for word in _WORD_BEYOND_ASCII.finditer(line))
    return b" ".join(dict.fromkeys(islice(words, _SAMPLE_WORDS)))


def _unreadable(what: str) -> UnreadableText:
    return UnreadableText(f'the file cannot be read as {what}; save it as "CSV UTF-8" or .xlsx')
