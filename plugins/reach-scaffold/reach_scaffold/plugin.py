"""The hooks this package implements."""

from reach_core import Command, hookimpl


@hookimpl
def reach_commands() -> list[Command]:
    return [Command("new", "Write a plugin package, ready to install.", "reach_scaffold.command:new")]
