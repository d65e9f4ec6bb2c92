"""Knows whether the running code is wrapped code: a call of a wrapped function, or the import of its module."""

from __future__ import annotations

import os
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reach_gateway.folders import Folder


@dataclass
class Scope:
    """One call or import. The threads and asyncio tasks that it starts belong to it too."""

    argv: list[str]
    script: str
    """The same for all functions of one file or module."""
    has_folder: bool
    has_ended: bool = False
    process_id: int = field(default_factory=os.getpid)

    @property
    def is_in_forked_child(self) -> bool:
        return self.process_id != os.getpid()


current_scope: ContextVar[Scope | None] = ContextVar("reach_gateway_scope", default=None)
active_folder: ContextVar[Folder | None] = ContextVar("reach_gateway_folder", default=None)
"""The folder whose modules and `sys.path` the running code sees, or `None` for the program's."""
