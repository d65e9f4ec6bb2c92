"""Figures as people read them. What was not measured is a dash, never a zero."""

from datetime import datetime

from rich.filesize import decimal

from reach_core.cli import duration

UNKNOWN = "-"


def size(amount: float) -> str:
    return decimal(int(amount))


def seconds(value: float | None) -> str:
    return UNKNOWN if value is None else duration(value)


def percent(share: float | None) -> str:
    """Never rounds to 100% or 0%, so that one failure in a million still shows."""
    if share is None:
        return UNKNOWN
    return f"{min(max(share, 0.001), 0.999):.1%}" if 0 < share < 1 else f"{share:.0%}"


def amount(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    if value >= 1e9:
        return f"{value / 1e9:.2f}G"
    if value >= 1e6:
        return f"{value / 1e6:.2f}M"
    return f"{value:,.0f}"


def money(cost: float | None) -> str:
    if cost is None:
        return UNKNOWN
    if 0 < cost < 1:
        return f"{max(cost, 0.0001):.4f}"  # a tiny cost must not look free
    return f"{cost:,.2f}"


def local(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M}"
