"""Results go to stdout and all else to stderr. A terminal gets no control characters; a pipe gets the exact text."""

from __future__ import annotations

import os
import re
import sys
from datetime import datetime
from typing import TYPE_CHECKING, Any, TextIO

import click

if TYPE_CHECKING:
    from rich.console import Console

# All but tab and newline, with the overrides that reorder a line and the surrogates that cannot be encoded.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_RESERVED = "reach.stdout"
# Each unit, its length in seconds, and the amount from which the next one reads better.
_UNITS = (("ms", 0.001, 999.5), ("s", 1, 119.5), ("min", 60, 119.5), ("h", 3600, 47.5), ("d", 86_400, float("inf")))


def reserve_stdout() -> None:
    """Keep stdout for `print_json` and `terminal`, and send whatever else is printed to stderr.

    Call it before loading users' code. It also holds for their C libraries and child processes.
    """
    meta = click.get_current_context().meta
    if _RESERVED not in meta:
        sys.stdout.flush()
        meta[_RESERVED] = os.fdopen(os.dup(1), "w", encoding="utf-8", closefd=False)
        os.dup2(2, 1)
        sys.stdout = sys.stderr


def stdout() -> TextIO:
    context = click.get_current_context(silent=True)
    return (context and context.meta.get(_RESERVED)) or sys.stdout


def write(text: str, *, styled: bool = False) -> None:
    """Print to stdout, ending the last line. `styled` text has been made printable, and then coloured."""
    stream = stdout()
    if not styled and stream.isatty():
        text = printable(text)
    if not text.endswith("\n"):
        text += "\n"
    stream.flush()
    stream.buffer.write(text.encode(errors="backslashreplace"))
    stream.buffer.flush()


def say(text: str) -> None:
    """Tell the user something that is not a result."""
    print(printable(text), file=sys.stderr, flush=True)


def to_json(value: object, *, indent: int = 2) -> str:
    from msgspec import json

    data = json.encode(value, enc_hook=_plain)
    return (json.format(data, indent=indent) if indent else data).decode()


def print_json(value: object) -> None:
    """Print structs, dataclasses, pydantic models or plain data."""
    write(to_json(value))


def terminal(stderr: bool = False) -> Console:
    """A rich console that takes text as text: no markup, emoji codes or highlighting."""
    from rich.console import Console

    return Console(file=sys.stderr if stderr else stdout(), markup=False, emoji=False, highlight=False)


def printable(text: str) -> str:
    """Strip what a terminal would obey instead of show."""
    return _CONTROLS.sub("", text)


def duration(seconds: float) -> str:
    """Such as "3.2 ms" or "4 min"."""
    for unit, size, most in _UNITS:
        if (amount := seconds / size) < most:
            decimals = 2 if amount < 0.1 else 1 if amount < 10 else 0
            return f"{round(amount, decimals):g} {unit}"
    return f"{seconds:g} s"  # it is not finite


def clock(time: float) -> str:
    """A stored time, in the local zone."""
    return datetime.fromtimestamp(time).isoformat(" ", "seconds")


def count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def _plain(value: object) -> Any:
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, by_alias=False)
