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
    """Only all is 100%, and only none is 0%."""
    if share is None:
        return UNKNOWN
    return f"{min(max(share, 0.001), 0.999):.1%}" if 0 < share < 1 else f"{share:.0%}"


def amount(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value / 1e9:.2f}G" if value >= 1e9 else f"{value / 1e6:.2f}M" if value >= 1e6 else f"{value:,.0f}"


def money(cost: float | None) -> str:
    return UNKNOWN if cost is None else f"{cost:,.2f}" if cost >= 1 or not cost else f"{max(cost, 0.0001):.4f}"


def local(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M}"
