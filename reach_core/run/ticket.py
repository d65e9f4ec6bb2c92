"""What a run keeps in memory about one effect, from the agent's request to the delivery of its result."""

import asyncio
from collections.abc import Callable

from msgspec import Struct

from reach_core.calls.commit import Commit
from reach_core.protocol.journal import Entry
from reach_core.run.branches import Branch
from reach_core.run.kinds import EffectKind


class Ticket(Struct, eq=False):
    kind: EffectKind
    branch: Branch
    asked: Entry
    """The entry that this would have as new work."""
    entry: Entry
    """The recorded entry that it matched, or else `asked`."""
    format_1_identity: Callable[[], tuple[str | None, str]] | None
    """Gives the key and digest under which format 1 recorded it."""
    is_inner: bool
    """Whether it was asked for inside another effect. A replay may skip that one, so this has no place in the order."""
    handling: BaseException | None
    """The exception that the agent was handling when it asked."""

    started_at: int = 0
    """This and `ended_at` are values of `Tree.ticks`, and 0 until then."""
    ended_at: int = 0
    is_replayed: bool = False
    """Whether the recorded order delivers it, so the agent has had this result before."""
    is_stored: bool = False
    """Whether the store has its entry, or a commit that holds it has been sent."""
    keeps_error: bool = False
    """Whether its recorded exception was to be tried again, but the replay cannot do without it."""
    turn: asyncio.Future[None] | None = None
    """Set while it waits for leave to start, or for its result to be delivered."""
    on_abandoned: Callable[[], object] | None = None
    """Called if the agent stops waiting for it and goes on."""
    give_back: Callable[[Entry, Commit], bool] | None = None
    """If its result never reaches the agent, this undoes it in the commit, and says whether the entry has changed."""

    # How it ended for the agent.
    error: BaseException | None = None
    is_abandoned: bool = False
    is_given_back: bool = False
    timed_out: bool = False
    child_failed: bool = False
    is_void: bool = False
    """Whether a request that its step sent was refused. What the step makes of that is not its result."""

    @property
    def is_new(self) -> bool:
        return self.entry is self.asked
