"""Medians over the rounds, as Markdown tables."""

from collections.abc import Iterable, Sequence
from statistics import median

from benchmarks.probe import Figure


class Results:
    """The figures of one section."""

    def __init__(self) -> None:
        self.systems: list[str] = []
        self._rows: dict[str, dict[str, list[Figure]]] = {}

    def add(self, system: str, figures: Iterable[Figure]) -> None:
        if system not in self.systems:
            self.systems.append(system)
        for figure in figures:
            self._rows.setdefault(figure.label, {}).setdefault(system, []).append(figure)

    def median(self, label: str, system: str) -> Figure | None:
        rounds = self._rows.get(label, {}).get(system)
        return rounds[0]._replace(value=median(figure.value for figure in rounds)) if rounds else None

    def table(self) -> str:
        """A row for each figure and a column for each system."""
        rows = []
        for label in self._rows:
            figures = [self.median(label, system) for system in self.systems]
            first = next(filter(None, figures))
            target = "" if first.limit is None else f"≤ {amount(first.limit, first.unit)}"
            rows.append([label, target, *map(cell, figures)])
        return markdown(["Measure", "Target", *self.systems], rows)


def cell(figure: Figure | None) -> str:
    if figure is None:
        return "–"
    text = amount(figure.value, figure.unit)
    if figure.limit is None:
        return text
    share = f" ({figure.value / figure.limit:.2f} of target)" if figure.limit else ""
    return f"{text}{share}: {verdict(figure.value <= figure.limit)}"


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def amount(value: float, unit: str) -> str:
    """Three significant digits or all the whole ones, with short times in milliseconds."""
    if unit == "s" and value < 1:
        value, unit = value * 1000, "ms"
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return number + unit if unit in ("", "×", "%") else f"{number} {unit}"


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
