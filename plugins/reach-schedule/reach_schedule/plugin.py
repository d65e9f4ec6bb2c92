"""The hooks this package implements."""

from __future__ import annotations

from typing import TYPE_CHECKING

from reach_core import Command, hookimpl

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from reach_core import Reach
    from reach_core.extend import Service
    from reach_schedule.status import ScheduleStatus


@hookimpl
def reach_services() -> list[Service]:
    from reach_schedule.service import keep_schedules

    return [keep_schedules]


@hookimpl(optionalhook=True)  # reach-console declares it, if that is installed
def reach_console_schedules() -> list[Callable[[Reach], Awaitable[list[ScheduleStatus]]]]:
    from reach_schedule.status import read_schedules

    return [read_schedules]


@hookimpl
def reach_commands() -> list[Command]:
    return [Command("schedules", "List the next and last runs of schedules.", "reach_schedule.command:schedules")]
