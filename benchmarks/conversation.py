"""The tool loop that every system runs: a model looks up one page a turn, and then says what it has read."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from hashlib import sha256, shake_128
from uuid import uuid4

from benchmarks.workloads import expect

INSTRUCTIONS = "Read the book."
MOST_TURNS = 1000


@dataclass
class ToolLoop:
    ask: Callable[[str], Awaitable[str]]
    """Give the model the user's text and `look_up`, and return its last reply."""
    stored_bytes: Callable[[], int] | None = None


async def look_up(book: str, page: int) -> str:
    """Read a page of a book."""
    return page_text(book, page)


def page_text(book: str, page: int) -> str:
    """1 kB, unlike any other page."""
    return shake_128(f"{book} {page}".encode()).hexdigest(500)


def summary(pages: Iterable[str]) -> str:
    return sha256("".join(pages).encode()).hexdigest()


async def converse(loop: ToolLoop, turns: int) -> None:
    """The answer is right only if the last request held every page."""
    book = uuid4().hex[:8]
    expect(await loop.ask(f"{book} {turns}"), summary(page_text(book, page) for page in range(turns - 1)))
