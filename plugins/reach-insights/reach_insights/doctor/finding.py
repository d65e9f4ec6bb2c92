"""What a check has to say."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    check: str
    level: Literal["ok", "skipped", "warning", "problem"]
    message: str
    remedy: str | None = None
    """What to do. Every warning and problem has one."""
