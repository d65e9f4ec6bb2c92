"""Making a model's words safe to store: without the key, and without half a surrogate pair."""

from collections.abc import Callable
from typing import Any

_SHORTEST_SECRET = 12  # a placeholder such as "ollama" is also a word, and stays in an answer


def scrub(value: Any, key: str) -> Any:
    """Scrub every string in a JSON value."""
    if isinstance(value, dict):
        return {scrub(name, key): scrub(inner, key) for name, inner in value.items()}
    if isinstance(value, list):
        return [scrub(inner, key) for inner in value]
    if not isinstance(value, str):
        return value
    if not value.isascii():
        paired = value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")  # a stream can part them
        value = paired.encode(errors="replace").decode()
    return value.replace(key, "[key]") if len(key) >= _SHORTEST_SECRET else value


class ScrubbedDeltas:
    """Passes on the pieces of a streamed text, holding back an ending that the next piece may make into the key."""

    def __init__(self, on_delta: Callable[[str], None], key: str) -> None:
        self.has_text = False
        self._on_delta = on_delta
        self._key = key if len(key) >= _SHORTEST_SECRET else ""
        self._held = ""

    def add(self, piece: str) -> None:
        self.has_text = self.has_text or bool(piece)
        text = self._held + piece
        if self._key:
            text = text.replace(self._key, "[key]")
        end = self._safe_length(text)
        self._held = text[end:]
        self._on_delta(scrub(text[:end], self._key))

    def finish(self, whole_text: str) -> None:
        """Pass on what was held back, or the whole text if the server did not stream it."""
        if rest := self._held if self.has_text else whole_text:
            self._on_delta(scrub(rest, self._key))

    def _safe_length(self, text: str) -> int:
        if "\ud800" <= text[-1:] <= "\udbff":
            return len(text) - 1
        starts = range(max(0, len(text) - len(self._key)), len(text))
        return next((start for start in starts if self._key.startswith(text[start:])), len(text))
