"""The hooks this package implements."""

from reach_core import Command, hookimpl


@hookimpl
def reach_commands() -> list[Command]:
    return [
        Command("stats", "Show success, latency, tokens and backlogs.", "reach_insights.commands:stats"),
        Command("compare", "Show whether a change to an agent helped.", "reach_insights.commands:compare"),
        Command("doctor", "Check the set-up, and say what to do.", "reach_insights.commands:doctor"),
    ]
