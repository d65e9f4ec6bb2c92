"""The hooks this package implements."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from reach_console import hookspecs
from reach_core import Command, hookimpl

if TYPE_CHECKING:
    from reach_core import Notice, Reach


@hookimpl
def reach_hookspecs() -> list[object]:
    return [hookspecs]


@hookimpl
def reach_notice_links(reach: Reach) -> list[Callable[[Notice], Awaitable[str | None]]]:
    if "console" not in reach.config.sections:
        return []
    from reach_console.links import Links

    return [Links(reach).url]


@hookimpl
def reach_commands() -> list[Command]:
    return [Command("console", "Serve the web console and the JSON API.", "reach_console.command:console")]
