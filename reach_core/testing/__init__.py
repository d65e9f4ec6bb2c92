"""The testing kit: a throwaway runtime, a scripted model, and the contract suites for plugins.

The suites import pytest, so every name loads on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reach_core.testing.adapter_contract import AdapterContract
    from reach_core.testing.escalator_contract import EscalatorContract
    from reach_core.testing.model import Prompt, ScriptedModel
    from reach_core.testing.sandbox import Sandbox
    from reach_core.testing.store_contract import StoreContract

__all__ = ["AdapterContract", "EscalatorContract", "Prompt", "Sandbox", "ScriptedModel", "StoreContract"]

_HOMES = {
    "AdapterContract": "adapter_contract",
    "EscalatorContract": "escalator_contract",
    "Prompt": "model",
    "Sandbox": "sandbox",
    "ScriptedModel": "model",
    "StoreContract": "store_contract",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
