"""Keeps the `multiprocessing` children of a capped call from sending requests, which no worker there could count.

A forked child has a copy of the call's context. One that is started afresh has nothing, so it is told as it starts.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from reach_core import current_context
from reach_core.extend import OutsideRequest

_was_started_under_cap = False


def is_under_cap() -> bool:
    """Whether the running code works for a call that has a cap."""
    ctx = current_context()
    return OutsideRequest(ctx).call.is_capped if ctx else _was_started_under_cap


def tell_children(install: Callable[[], None], spawn: Any) -> None:
    """Have each new child of a capped call run `install`. `spawn` is the module `multiprocessing.spawn`."""
    prepare = spawn.get_preparation_data

    @wraps(prepare)
    def prepare_with_cap(name: str) -> Any:
        return prepare(name) | {"reach_capture": _Cap(install)} if is_under_cap() else prepare(name)

    spawn.get_preparation_data = prepare_with_cap


class _Cap:
    """Takes effect as the child unpickles it, which is before any of the script's code runs there."""

    def __init__(self, install: Callable[[], None]) -> None:
        self._install = install

    def __reduce__(self) -> tuple[Any, ...]:
        return _start_under_cap, (self._install,)


def _start_under_cap(install: Callable[[], None]) -> None:
    global _was_started_under_cap
    _was_started_under_cap = True
    install()
