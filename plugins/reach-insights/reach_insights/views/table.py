"""Columns of figures. A figure is never cut short or wrapped, which rich's own tables do in a narrow terminal."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from reach_core.cli import printable

_GAP = "  "
_NARROWEST_NAME = 8


def show_line(console: Console, label: Text, text: str, style: str = "") -> None:
    """Text beside a label, wrapped under itself on a terminal and left on one line for a pipe."""
    body = Text(printable(text), style)
    lines = body.wrap(console, max(console.width - len(label), _NARROWEST_NAME)) if console.is_terminal else [body]
    console.print(label + Text("\n" + " " * len(label)).join(lines), soft_wrap=True)


def show_table(
    console: Console, title: str, headers: Sequence[str], rows: Sequence[Sequence[str]], note: str = ""
) -> None:
    """A row's first cell is its name, which gets its own line if it is too long."""
    if not rows:
        return
    table = [headers, *([printable(name), *figures] for name, *figures in rows)]
    longest_name, *widths = (max(map(cell_len, column)) for column in zip(*table, strict=True))
    name_width = longest_name
    if console.is_terminal:
        room = console.width - sum(widths) - len(_GAP) * len(widths)
        name_width = min(longest_name, max(room, _NARROWEST_NAME))
    lines = []
    for name, *figures in table:
        if cell_len(name) <= name_width:
            start = name + " " * (name_width - cell_len(name))
        else:
            start = name + "\n" + " " * name_width
        lines.append(_GAP.join([start, *map(str.rjust, figures, widths)]).rstrip())
    console.print()
    console.print(Text(printable(title), "bold"))
    console.print(Text(lines[0], "dim"), soft_wrap=True)
    body = Text("\n".join(lines[1:]))
    body.highlight_regex(r"(?m) (missed|worse)$", "bold red")
    body.highlight_regex(r"(?m) (met|better)$", "green")
    body.highlight_regex(r"(?m)^.* n=\d.*$", "dim")
    console.print(body, soft_wrap=True)
    if note:
        show_line(console, Text(), note, "dim")
