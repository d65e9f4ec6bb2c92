"""An Agent-Reach model adapter for OpenAI and compatible servers."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reach_openai.adapter import OpenAICompatAdapter

__all__ = ["OpenAICompatAdapter"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from reach_openai import adapter

    return getattr(adapter, name)
