"""Ollama cuts a long prompt to about half its context, and answers the rest as if nothing were amiss."""

import re
from collections.abc import Iterable

from reach_core import ContextTooLong, Usage

_HAN = re.compile(r"[\u3400-\u9fff]")
_OTHER_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff]")  # Thai, Lao and Japanese kana


def refuse_truncated(texts: Iterable[str], usage: Usage) -> None:
    """Raise if the server read fewer tokens than the texts that it was sent must have."""
    fewest = sum(map(_fewest_tokens, texts))
    if usage.input_tokens and 1000 < usage.input_tokens < fewest:
        raise ContextTooLong(
            f"Ollama read only {usage.input_tokens} tokens of a prompt of {fewest} or more: raise OLLAMA_CONTEXT_LENGTH"
        )


def _fewest_tokens(text: str) -> int:
    """A low estimate: a token for each word, or for every few characters in a script that has no spaces."""
    words = re.findall(r"[^\s,;]+", text)
    return max(len(words), len(_HAN.findall(text)) // 2 + len(_OTHER_UNSPACED.findall(text)) // 4)
