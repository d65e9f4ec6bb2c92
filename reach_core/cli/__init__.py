"""The `reach` command, and what a plugin needs to add subcommands that behave like its own.

These modules import nothing heavy until it is used, since `reach --help` loads them.
"""

from typing import TYPE_CHECKING

from reach_core.cli.commands import Time, asynchronous, json_option, load_config, open_reach
from reach_core.cli.group import main
from reach_core.cli.output import duration, print_json, printable, reserve_stdout, terminal

if TYPE_CHECKING:
    from reach_core.cli.payloads import Intake

__all__ = [
    "Intake",
    "Time",
    "asynchronous",
    "duration",
    "json_option",
    "load_config",
    "main",
    "open_reach",
    "print_json",
    "printable",
    "reserve_stdout",
    "terminal",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name != "Intake":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from reach_core.cli.payloads import Intake

        return Intake
