"""Old functions and commands as agents, and agents as plain functions."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reach_gateway.proxies import proxy
    from reach_gateway.wrapping import wrap

__all__ = ["proxy", "wrap"]

if not TYPE_CHECKING:  # imported on first use, since every `reach` command loads this package

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = {"proxy": "proxies", "wrap": "wrapping"}[name]
        return getattr(import_module(f"{__name__}.{module}"), name)
