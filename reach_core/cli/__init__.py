"""The `reach` command, and what a plugin needs to add subcommands that behave like its own.

These modules import nothing heavy until it is used, since `reach --help` loads them.
"""

from reach_core.cli.commands import Time, asynchronous, json_option, load_config, open_reach
from reach_core.cli.group import main
from reach_core.cli.output import duration, print_json, printable, reserve_stdout, terminal

__all__ = [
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
