"""What `reach doctor` prints."""

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from reach_core.cli import printable
from reach_insights.doctor import Finding

_STYLES = {"ok": "green", "skipped": "dim", "warning": "yellow", "problem": "bold red"}


def show_finding(console: Console, finding: Finding) -> None:
    grid = Table.grid(Column(width=9), Column(width=15), Column(overflow="fold"))
    grid.add_row(Text(finding.level, _STYLES[finding.level]), finding.check, Text(printable(finding.message)))
    if finding.remedy:
        grid.add_row("", "", Text(printable(finding.remedy), "cyan"))
    console.print(grid)
