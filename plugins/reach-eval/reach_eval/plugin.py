"""The hooks this package implements."""

from reach_core import Command, hookimpl


@hookimpl
def reach_commands() -> list[Command]:
    return [Command("eval", "Try a changed agent on its recorded inputs.", "reach_eval.command:evaluate")]
