"""What `reach doctor` prints."""

from rich.console import Console
from rich.text import Text

from reach_insights.doctor import Finding
from reach_insights.views.table import show_line

_STYLES = {"ok": "green", "skipped": "dim", "warning": "yellow", "problem": "bold red"}


def show_finding(console: Console, finding: Finding) -> None:
    label = Text.assemble((f"{finding.level:9}", _STYLES[finding.level]), f"{finding.check:15}")
    show_line(console, label, finding.message)
    if finding.remedy:
        show_line(console, Text(" " * len(label)), finding.remedy, "cyan")
