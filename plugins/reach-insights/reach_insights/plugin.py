"""The hooks this package implements."""

from __future__ import annotations

from typing import TYPE_CHECKING

from reach_core import Command, hookimpl

if TYPE_CHECKING:
    from reach_core.extend import Service


@hookimpl
def reach_services() -> list[Service]:
    from reach_insights.counters import keep_folding

    return [keep_folding]


@hookimpl
def reach_commands() -> list[Command]:
    return [
        Command("stats", "Show success, latency, tokens and backlogs.", "reach_insights.commands:stats"),
        Command("compare", "Compare two versions' success, latency and tokens.", "reach_insights.commands:compare"),
        Command("doctor", "Check the set-up, and say what to do.", "reach_insights.commands:doctor"),
    ]
