"""The hook that this package declares."""

from typing import Any

from reach_core import hookspec


@hookspec
def gateway_model_access() -> list[Any]:
    """Supply a function that gives a command with `model = "X"` access to that model, as reach-capture does.

    It is called for each run with the call's context and the command's variables. It returns an async context manager
    that yields the variables to use instead, and is left when the command has ended. Only the first is used.
    """
    raise NotImplementedError
