"""The hook that the console declares."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

from reach_core import hookspec

if TYPE_CHECKING:
    from reach_core import Reach


@hookspec
def reach_console_schedules() -> list[Callable[[Reach], Awaitable[Sequence[Any]]]]:
    """Supply functions that list schedules, with the fields of reach-schedule's `ScheduleStatus`. Runs for Overview."""
    raise NotImplementedError
