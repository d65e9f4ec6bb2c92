"""A report's figures in words, for the terminal and the page alike."""

import shlex
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from msgspec import json

from reach_core.cli import duration
from reach_eval.differences import WHOLE
from reach_eval.paired import Paired
from reach_eval.report import Report, Stopped

HEADERS = ("per case", "before", "after", "change", "95% interval", "pairs", "")
_MOST_FIELDS = 10
_CASES_NAMED = 3


def _money(cost: float) -> str:
    """To three digits, and with no exponent."""
    return f"{Decimal(f'{cost:.3g}'):f}"


_FORMATS: dict[str, Callable[[float], str]] = {
    "score": "{:,.2f}".format,
    "failures": "{:.1%}".format,
    "tokens": "{:,.0f}".format,
    "cost": _money,
    "model_time": duration,
}


def measure_rows(report: Report) -> list[list[str]]:
    return [_row(name, measure) for name, measure in report.measures.items()]


def facts(report: Report) -> list[str]:
    lines = [f"{report.changed:,} of {report.compared:,} outputs changed."]
    if report.changed_fields.keys() - {WHOLE}:
        fields = [f"{name} ({count:,})" for name, count in report.changed_fields.items()]
        more = f" and {len(fields) - _MOST_FIELDS:,} more" if len(fields) > _MOST_FIELDS else ""
        lines.append(f"Changed in: {', '.join(fields[:_MOST_FIELDS])}{more}.")
    if notable := report.notable_cases[:_CASES_NAMED]:
        lines.append(f"Look first at: {', '.join(case.case for case in notable)}.")
    if versions := [f"{version} ({count:,})" for version, count in report.recorded_versions.items()]:
        lines.append(f"Recorded under: {', '.join(versions)}.")
    if report.model:
        lines.append(f"Run with the model {report.model}.")
    for name in report.passed_over:
        lines.append(f"{name} has changed, but asks no model, so it came from the recording. --allow {name} runs it.")
    for name in report.not_asked_again:
        lines.append(
            f"{name} has the same version, so its answers came from the recording."
            f" If you edited a file that it reads, try `reach eval {name}`."
        )
    cost = f", at a cost of {_money(report.spent_cost)}" if report.spent_cost else ""
    return [*lines, f"The evaluation used {report.spent_tokens:,} tokens{cost}."]


def stop_line(stop: Stopped) -> str:
    remedy = f" (--allow {shlex.quote(stop.allow)} lets it run)" if stop.allow else ""
    return f"{stop.cases:,} stopped: {stop.reason}{remedy}"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.format(json.encode(value)).decode()


def _row(name: str, measure: Paired) -> list[str]:
    show = _FORMATS[name]

    def signed(value: float) -> str:
        return f"{'-' if value < 0 else '+'}{show(abs(value))}"

    low, high = measure.low, measure.high
    interval = "-" if low is None or high is None or low == high else f"{signed(low)} to {signed(high)}"
    figures = [show(measure.before), show(measure.after), signed(measure.change), interval, f"{measure.pairs:,}"]
    return [name.replace("_", " "), *figures, measure.trend]
