"""What a terminal shows on stderr while a command works. Off a terminal there is nothing, and rich is not imported."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

from reach_core.cli.output import duration, printable, stdout, terminal, write
from reach_core.cli.table import lay_out
from reach_core.cli.tree import COLUMNS, Tree, summary
from reach_core.errors import StoreUnavailable

if TYPE_CHECKING:
    from reach_core.cli.narrator import Narrator
    from reach_core.client.task import Task

_SAID_BY_MODELS = ("text", "reset", "tool_call", "tool_result")
_REDRAW_EVERY = 0.2
_REST = 20
"""After a redraw, rest this many times as long as it took, so that a wide tree takes little from the work."""


class Bar(NamedTuple):
    advance: Callable[[int], None]
    write: Callable[[str], None]
    """Prints to stdout, above the bar if they share the screen."""


@contextmanager
def progress(label: str, total: int) -> Iterator[Bar]:
    if not total or not sys.stderr.isatty():
        yield Bar(lambda _: None, write)
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    console = terminal(stderr=True)
    with Progress(
        label, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), console=console, transient=True
    ) as bar:
        row = bar.add_task(label, total=total)

        def write_above(text: str) -> None:
            console.out(printable(text).removesuffix("\n"))

        yield Bar(lambda steps: bar.advance(row, steps), write_above if stdout().isatty() else write)


async def show_task(task: Task[Any], narrator: Narrator) -> None:
    """Until the task ends, show its tree or, once a model streams, what that says and does."""
    if not sys.stderr.isatty():
        return
    drawing = asyncio.create_task(_draw_tree(task))
    try:
        with suppress(StoreUnavailable):
            async for event in task.stream():
                if event.kind in _SAID_BY_MODELS:
                    await _stop(drawing)
                    narrator.show(event)
    finally:
        narrator.finish()
        await _stop(drawing)


async def _stop(drawing: asyncio.Task[None]) -> None:
    if drawing.cancel():
        await asyncio.wait([drawing])


async def _draw_tree(task: Task[Any]) -> None:
    """Keep the task's tree on the screen until this is cancelled."""
    began = monotonic()
    await asyncio.sleep(_REDRAW_EVERY)  # a quick task needs no picture
    from rich.live import Live
    from rich.text import Text

    console = terminal(stderr=True)
    with Live(console=console, transient=True, auto_refresh=False) as live:
        while True:
            started = monotonic()
            with suppress(StoreUnavailable):
                trace = await task.trace()
                lines = [f"{summary(trace, console.width)} · {duration(round(started - began, 1))}"]
                lines += lay_out(COLUMNS[:-1], list(Tree(trace.calls).rows()), console.width)
                if len(lines) > (room := max(console.height - 2, 4)):  # the newest calls are at the bottom
                    lines[2 : 3 - room] = ["…"]
                live.update(Text.from_ansi("\n".join(lines), no_wrap=True, overflow="ellipsis"), refresh=True)
            await asyncio.sleep(_REDRAW_EVERY + _REST * (monotonic() - started))
