"""The hooks this package implements."""

from reach_core import Command, hookimpl


@hookimpl
def reach_commands() -> list[Command]:
    return [Command("console", "Serve the web console and the JSON API.", "reach_console.command:console")]
