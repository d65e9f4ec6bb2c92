"""The hooks this package implements."""

from __future__ import annotations

from typing import TYPE_CHECKING

from reach_core import Command, hookimpl

if TYPE_CHECKING:
    from reach_core.extend import Service


@hookimpl
def reach_services() -> list[Service]:
    from reach_schedule.service import keep_schedules

    return [keep_schedules]


@hookimpl
def reach_commands() -> list[Command]:
    return [Command("schedules", "List the next and last runs of schedules.", "reach_schedule.command:schedules")]
