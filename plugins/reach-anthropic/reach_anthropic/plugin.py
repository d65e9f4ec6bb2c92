"""The hooks this package implements."""

from __future__ import annotations

from typing import TYPE_CHECKING

from reach_core import hookimpl

if TYPE_CHECKING:
    from reach_core import ModelAdapter


@hookimpl
def reach_adapters() -> list[type[ModelAdapter]]:
    from reach_anthropic.adapter import AnthropicAdapter

    return [AnthropicAdapter]
