"""An Agent-Reach model adapter for Anthropic."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reach_anthropic.adapter import AnthropicAdapter

__all__ = ["AnthropicAdapter"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from reach_anthropic import adapter

    return getattr(adapter, name)
