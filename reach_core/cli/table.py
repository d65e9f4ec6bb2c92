"""Columns of text that fit the terminal. rich's tables take seconds over a trace's thousands of rows."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TextIO

import click

from reach_core.cli.output import printable, stdout, write

_COLOURS = {"completed": "green", "failed": "red", "manual_review": "yellow", "processing": "cyan", "suspended": "blue"}
_GAP = "  "
_NARROWEST = 16


class Column(NamedTuple):
    """On a narrow terminal, the `elastic` columns are cut short, and those with the highest `spare` are left out."""

    title: str
    right: bool = False
    elastic: bool = False
    spare: int = 0


class Note(NamedTuple):
    """A line across all columns, about the row above."""

    text: str


Row = Sequence[str] | Note


def width_of(stream: TextIO) -> int | None:
    """`None` off a terminal, where nothing is cut or coloured."""
    try:
        return os.get_terminal_size(stream.fileno()).columns or 80
    except (OSError, ValueError):
        return None


def paint(text: str, width: int | None, *, dim: bool = False) -> str:
    """Colour a state's name, or dim any text."""
    colour = _COLOURS.get(text.strip())
    if not width or not (colour or dim) or os.environ.get("NO_COLOR"):
        return text
    return click.style(text, dim=True) if dim else click.style(text, fg=colour)


def print_table(columns: Sequence[Column], rows: Sequence[Row]) -> None:
    write("\n".join(lay_out(columns, rows, width_of(stdout()))), styled=True)


def print_fields(fields: Mapping[str, str | None]) -> None:
    """Print those that have a value, one a line."""
    width, indent = width_of(stdout()), max(map(len, fields)) + len(_GAP)
    lines = [
        paint(name.ljust(indent), width, dim=True) + paint(printable(value).replace("\n", "\n" + " " * indent), width)
        for name, value in fields.items()
        if value
    ]
    write("\n".join(lines), styled=True)


def lay_out(columns: Sequence[Column], rows: Sequence[Row], width: int | None) -> list[str]:
    """Return the lines of a table, without the columns that are empty."""
    cells = [[_one_line(cell) for cell in row] for row in rows]
    full = [row for row, original in zip(cells, rows, strict=True) if not isinstance(original, Note)]
    sizes = {
        position: max(size, len(column.title))
        for position, column in enumerate(columns)
        if (size := max((_size(row[position]) for row in full), default=0))
    }
    if width:
        _narrow(sizes, columns, width)

    def line(row: Sequence[str]) -> str:
        fitted = [_fit(row[position], size, right=columns[position].right) for position, size in sizes.items()]
        while fitted and not fitted[-1].strip():
            fitted.pop()
        return _GAP.join(paint(cell, width) for cell in [*fitted[:-1], *map(str.rstrip, fitted[-1:])])

    lines = [paint(line([column.title for column in columns]), width, dim=True)]
    for row, original in zip(cells, rows, strict=True):
        if isinstance(original, Note):
            lines.append(paint(_fit(row[0], width).rstrip() if width else row[0], width, dim=True))
        else:
            lines.append(line(row))
    return lines


def _narrow(sizes: dict[int, int], columns: Sequence[Column], width: int) -> None:
    def excess(least: int) -> int:
        needed = sum(min(size, least) if columns[position].elastic else size for position, size in sizes.items())
        return needed + len(_GAP) * (len(sizes) - 1) - width

    for position in sorted(sizes, key=lambda position: -columns[position].spare):
        if columns[position].spare and excess(_NARROWEST + 8) > 0:
            del sizes[position]
    longest = next((size for size in range(width, _NARROWEST, -1) if excess(size) <= 0), _NARROWEST)
    sizes.update({position: min(size, longest) for position, size in sizes.items() if columns[position].elastic})


def _one_line(text: str) -> str:
    return text if text.isprintable() else printable(text).replace("\n", " ").replace("\t", " ")


def _size(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _fit(text: str, size: int, *, right: bool = False) -> str:
    if (room := size - _size(text)) >= 0:
        return " " * room + text if right else text + " " * room
    from rich.cells import set_cell_size

    return set_cell_size(text, size - 1) + "…"
