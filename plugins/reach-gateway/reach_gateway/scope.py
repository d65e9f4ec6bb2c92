"""Knows whether the running code is wrapped code: a call of a wrapped function, or the import of its module."""

import os
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class Scope:
    """One call or import. The threads and asyncio tasks that it starts belong to it too."""

    argv: list[str]
    has_ended: bool = False
    process_id: int = field(default_factory=os.getpid)

    @property
    def is_in_forked_child(self) -> bool:
        return self.process_id != os.getpid()


current_scope: ContextVar[Scope | None] = ContextVar("reach_gateway_scope", default=None)
