"""What people are told, and the interface of those who tell them."""

from typing import Any, ClassVar, Literal, Protocol

from msgspec import Struct

NoticeKind = Literal["review", "question", "approval", "failed", "stalled", "unread"]


class Notice(Struct, frozen=True, kw_only=True):
    """Something needs a person. It never holds a payload, and keeps its `id` however often it is sent."""

    id: str
    kind: NoticeKind
    agent: str
    reason: str
    created_at: float
    message_id: str | None = None
    """The call to act on. Like `task_id`, it is `None` for a stalled agent."""
    task_id: str | None = None
    url: str | None = None
    """A signed link to the call in the console, if `[console] public_url` is set."""
    command: str = ""
    """What to run in a terminal instead."""


class Escalator(Protocol):
    """Delivers notices. One is made for each `[escalation.X]` table, from that table checked as `Settings`.

    It may also have an `async close()`, which is called when the worker stops.
    """

    name: ClassVar[str]
    Settings: ClassVar[type[Any]]
    """A pydantic model."""

    def __init__(self, settings: Any) -> None: ...

    async def send(self, notice: Notice) -> None:
        """Return once the notice is accepted; raise to have it sent again later.

        One worker at a time delivers to each escalator. In a flood it starts up to 1,000 sends at once, and
        gives each a minute, so an escalator can fold them into a digest. It runs on the worker's event loop, so
        blocking work belongs in `asyncio.to_thread`.
        """
