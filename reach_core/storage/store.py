"""The interface of a store. `reach_core.testing.StoreContract` holds the tests that every store passes."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, field

from reach_core.storage.changes import Batch, QueueStatus, Reply

FORMAT = 2
"""The version of what the core writes. A store keeps it and refuses to open data of a newer one."""

EVERYTHING = "*"
"""The hint that others may have been missed."""


@dataclass(frozen=True, kw_only=True)
class Health:
    """What a store says of itself, for people. `location` holds no password."""

    kind: str
    location: str
    durability: str
    used_bytes: int
    limit_bytes: int | None = None
    figures: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class Store(ABC):
    """Queues and records in one place, since they commit together. One instance serves one owner.

    Any method may raise `StoreUnavailable`, and then can be called again. None retries on its own for long.
    A forked child opens an instance of its own. Whatever it does with an inherited one must not affect the parent.
    """

    batch_changes = 50
    """The most changes in a batch: few enough that the next one fills while a server works on this one."""

    hint_bytes = 0
    """A result up to this size travels with its hint. That saves two reads, and suits a store that keeps no hints."""

    @abstractmethod
    async def open(self) -> None:
        """Connect. Raise `ConfigError` if the data has a newer format, or the store is set up to lose it."""

    @abstractmethod
    async def close(self) -> None:
        """Disconnect and forget the owner, unless it still holds keys. Never raises `StoreUnavailable`."""

    @abstractmethod
    async def exchange(self, batch: Batch) -> Reply:
        """Make due keys ready, apply the changes and hand out claims, as one atomic step.

        Exchanges must be serialisable: across all instances and processes, the result is as if they had run one at a
        time. So no other write may come between a guard, in a change or in a `When`, and the writes that depend on it.
        Snapshot isolation is not enough, since two changes can each read a field that the other one writes.

        If the owner's last batch had this number, apply nothing and give that batch's refusals again, with those of
        its claims that still stand: a lost reply costs nothing. A batch with a lower number applies nothing.
        If numbers are missing between the last batch and this one, apply this one and set `Reply.forgot`.

        A store that is full raises `StoreUnavailable` and applies nothing. It should still accept a batch that claims
        nothing and only deletes, unindexes, dequeues or lowers counters, since that is how room is made.
        """

    @abstractmethod
    async def read(self, keys: Sequence[str], fields: Sequence[str] = ()) -> list[dict[str, bytes]]:
        """Return the named fields (with none named, all) that each record has. Each record is read atomically."""

    @abstractmethod
    async def pick(self, pairs: Sequence[tuple[str, str]]) -> list[bytes | None]:
        """Return one field, never `LEASE`, for each key and field name."""

    @abstractmethod
    async def scan(
        self, index: str, *, after: str = "", before: str = "~", limit: int, reverse: bool = False
    ) -> list[str]:
        """Return up to `limit` members strictly between `after` and `before`, from the lowest or in `reverse`."""

    @abstractmethod
    async def queues(self) -> list[QueueStatus]:
        """Return the queues that have ready or held keys."""

    @abstractmethod
    async def held(self) -> list[str]:
        """Return the keys that any owner holds, in any order, at a cost that the other keys do not raise."""

    @abstractmethod
    async def abandoned(self, limit: int) -> dict[str, bytes]:
        """Return up to `limit` keys held by owners whose lease has ended, each with its token.

        They stay held until a change moves them. Such an owner is forgotten once it holds nothing.
        """

    @abstractmethod
    def hints(self) -> AsyncGenerator[list[str], None]:
        """Yield `[EVERYTHING]` once listening, then the topics and filled queues of other instances' batches."""

    @abstractmethod
    def renew(self, owner: str, lease: float) -> None:
        """Make the owner's lease end `lease` seconds from now. Blocks; works from any thread, without the loop."""

    @abstractmethod
    def peek(self, key: str, field: str) -> bytes | None:
        """Return one field. Blocks; works from any thread, without the loop."""

    @abstractmethod
    async def health(self) -> Health:
        """Describe the store's durability, size and load."""
