"""The stretches of time that a page can be narrowed to."""

from datetime import UTC, datetime
from typing import Literal

from reach_core import Reach

Window = Literal["15m", "1h", "24h", "7d", "30d"]
WINDOWS: dict[Window, tuple[str, int]] = {
    "15m": ("15 minutes", 900),
    "1h": ("hour", 3600),
    "24h": ("24 hours", 86_400),
    "7d": ("7 days", 7 * 86_400),
    "30d": ("30 days", 30 * 86_400),
}


async def start_of(window: Window, reach: Reach) -> datetime:
    return datetime.fromtimestamp(await reach.overview.now() - WINDOWS[window][1], UTC)
