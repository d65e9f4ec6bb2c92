"""What the contract's tests are written with."""

from collections.abc import Awaitable, Callable, Sequence
from itertools import count

from reach_core.storage import Batch, Change, Guard, Operation, Reply, Store, Want

DEADLINE = 10
HOUR = 3600


class Owner:
    """An open store and the owner that it serves."""

    def __init__(self, store: Store, name: str) -> None:
        self.store = store
        self.name = name
        self._numbers = count(1)

    def batch(self, *changes: Change, wants: Sequence[Want] = (), lease: float = HOUR) -> Batch:
        return Batch(self.name, next(self._numbers), lease, changes, wants)

    async def send(self, *changes: Change, wants: Sequence[Want] = (), lease: float = HOUR) -> Reply:
        return await self.store.exchange(self.batch(*changes, wants=wants, lease=lease))

    async def apply(self, *operations: Operation) -> Reply:
        return await self.send(change(*operations))

    async def claim(self, queue: str = "q", most: int = 100, *, lease: float = HOUR) -> list[str]:
        return keys(await self.send(wants=[Want([queue], most)], lease=lease))

    async def record(self, key: str) -> dict[str, bytes]:
        return (await self.store.read([key]))[0]

    async def sizes(self) -> dict[str, tuple[int, int]]:
        """The numbers of ready and held keys, by queue."""
        return {queue.name: (queue.ready, queue.held) for queue in await self.store.queues()}

    def expire(self) -> None:
        self.store.renew(self.name, -1)


def change(*operations: Operation, guards: Sequence[Guard] = (), topics: Sequence[str] = ()) -> Change:
    return Change(list(guards), list(operations), list(topics))


def keys(reply: Reply) -> list[str]:
    return [claim.key for claim in reply.claims]


Join = Callable[[str], Awaitable[Owner]]
"""Opens one more store on the same data, for an owner of this name."""
