"""The hook that the notice sender declares."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from reach_core import hookspec

if TYPE_CHECKING:
    from reach_core import Notice, Reach


@hookspec
def reach_notice_links(reach: Reach) -> list[Callable[[Notice], Awaitable[str | None]]]:
    """Supply functions that give a notice its `url`. Runs when a worker starts. The first link given is used."""
    raise NotImplementedError
