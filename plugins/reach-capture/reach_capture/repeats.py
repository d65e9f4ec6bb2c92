"""Leaves out of the trace the beginning of a prompt that the same call has sent before.

Each request of a conversation holds all of the earlier ones, so stored whole they would grow with the square of its
length. This compares text, since a script may also keep its conversation in one string.
"""

import re

_PIECE = re.compile(r"\n*[^\n]{1,200}")
_WORTH_LEAVING_OUT = 2000


class Beginnings:
    """The hash of each beginning of the prompts in a call's trace."""

    def __init__(self) -> None:
        self._known: set[int] = set()

    def add(self, prompt: str) -> None:
        self._known.update(beginning for beginning, _ in _beginnings(prompt))

    def without_known(self, prompt: str) -> str:
        """The last piece that is known stays, and shows where the prompt goes on from."""
        cut = max((start for beginning, start in _beginnings(prompt) if beginning in self._known), default=0)
        if cut < _WORTH_LEAVING_OUT:
            return prompt
        return f"[{cut:,} characters as in an earlier request]{prompt[cut:]}"


def _beginnings(prompt: str) -> list[tuple[int, int]]:
    """For each piece, the hash of the text up to its end, and where the piece starts."""
    found, so_far = [], 0
    for piece in _PIECE.finditer(prompt.rstrip("\n")):  # the pattern would search again from each of those
        so_far = hash((so_far, piece[0]))
        found.append((so_far, piece.start()))
    return found
