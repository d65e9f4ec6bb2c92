"""What `reach compare` prints."""

import json
from collections.abc import Callable

from rich.console import Console
from rich.text import Text

from reach_core.cli import printable
from reach_insights.comparison import Comparison, Measure, Unit, Version
from reach_insights.intervals import Estimate
from reach_insights.units import UNKNOWN, amount, local, percent, seconds
from reach_insights.views.table import show_line, show_table

_FORMATS: dict[Unit, Callable[[float], str]] = {"share": percent, "seconds": seconds, "tokens": amount}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}
_NOTE = "Below each figure are its 95% interval and its sample size. ?: too few to tell."


def show_comparison(console: Console, comparison: Comparison) -> None:
    def say(text: str, style: str = "") -> None:
        console.print(Text(printable(text), style), soft_wrap=True)

    say(comparison.agent, "bold")
    say(f"before  {_describe(comparison.before)}")
    say(f"after   {_describe(comparison.after)}")
    if comparison.other_versions:
        say(f"others  {', '.join(f'{v.version} ({v.calls:,})' for v in comparison.other_versions)}", "dim")
    console.print()
    say("What changed", "bold")
    for name, (before, after) in comparison.settings.items():
        say(f"{name}: {json.dumps(before, ensure_ascii=False)} -> {json.dumps(after, ensure_ascii=False)}")
    for line in comparison.source_diff:
        say(line, _DIFF_STYLES.get(line[0], ""))
    if comparison.changed_text:
        say(f"What it reads: {', '.join(comparison.changed_text)}")
    if not (comparison.settings or comparison.source_diff or comparison.changed_text):
        say("Nothing in its source, the text that it reads, or its settings.")
    rows = [row for measure in comparison.measures for row in _rows(measure)]
    show_table(console, "How it went", ["", "before", "after", "verdict"], rows, _NOTE)
    console.print()
    show_line(console, Text(), comparison.caveat, "yellow")
    if comparison.also_changed:
        console.print()
        changes = "; ".join(f"{agent} ({', '.join(versions)})" for agent, versions in comparison.also_changed.items())
        warning = f"Other agents changed in the same window, and may be the cause: {changes}"
        show_line(console, Text(), warning, "yellow")


def _describe(version: Version) -> str:
    span = f"{local(version.first_seen)} to {local(version.last_seen)}"
    return f"{version.version}  calls: {version.calls:,}  {span}  {', '.join(version.lanes)}"


def _rows(measure: Measure) -> list[list[str]]:
    show, sides = _FORMATS[measure.unit], (measure.before, measure.after)

    def interval(estimate: Estimate | None) -> str:
        if not estimate:
            return ""
        low, high = ("?" if bound is None else show(bound).replace(" ", "") for bound in (estimate.low, estimate.high))
        return f"{low}..{high} n={amount(estimate.n)}"

    values = [show(side.value) if side else UNKNOWN for side in sides]
    return [[measure.name, *values, measure.verdict], ["", *map(interval, sides), ""]]
