"""A file as lines of text, which can be read more than once without being held in memory."""

import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO, TextIO

import chardet

ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "gb18030", "cp1252")

_TELLING_WORDS = 20_000
_CODE_FENCE = re.compile(r"```\w*(\n.*\n)```\s*", re.DOTALL)  # around text copied from a chat


class UnreadableText(ValueError):
    """The file is not text in the encoding that was named or detected."""


class Text:
    """Each iteration starts at the top, and spoils any that is under way."""

    def __init__(self, file: BinaryIO, encoding: str | None) -> None:
        self.encoding = (encoding or _detect(file) or "utf-8").lower()
        try:
            self._file: TextIO = io.TextIOWrapper(file, self.encoding)
        except LookupError:
            raise self._unreadable() from None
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
            yield self._file.readline().removeprefix("\ufeff")
            yield from iter(self._file.readline, "")
        except UnicodeError:
            raise self._unreadable() from None

    def _unreadable(self) -> UnreadableText:
        return UnreadableText(f'the file cannot be read as {self.encoding} text; save it as "CSV UTF-8" or .xlsx')


def _detect(file: BinaryIO) -> str | None:
    words = (word for line in filter(_tells, file) for word in line.split() if _tells(word))
    telling = b" ".join(islice(words, _TELLING_WORDS))
    return chardet.detect(telling, include_encodings=ENCODINGS, max_bytes=len(telling) + 1)["encoding"]


def _tells(data: bytes) -> bool:
    """Plain ASCII says nothing of the encoding, and a file of English or logs would drown out what does."""
    return not data.isascii() or b"\0" in data
