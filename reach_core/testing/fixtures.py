"""The pytest plugin. It loads in every test run of the environment, so it imports nothing until a fixture is used."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import pytest

from reach_core import testing

if TYPE_CHECKING:
    from reach_core.testing import Sandbox, ScriptedModel

pytest.register_assert_rewrite(*(f"reach_core.testing.{kind}_contract" for kind in ("adapter", "escalator", "store")))


@pytest.fixture
def scripted_model() -> ScriptedModel:
    """The model that `sandbox` gives to every agent."""
    return testing.ScriptedModel()


@pytest.fixture
def sandbox(scripted_model: ScriptedModel) -> Callable[..., Sandbox]:
    """Makes a throwaway runtime: `async with sandbox(my_agent) as reach`."""
    return partial(testing.Sandbox, model=scripted_model)
