"""What a worker does for batches: it submits their rows, and deletes old ones."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from reach_batch.batches import TO_FEED, read_batches
from reach_batch.expiry import forget_old_batches
from reach_batch.feeding import feed
from reach_core import Reach, UnknownAgent
from reach_core.extend import Host, every
from reach_core.storage import EVERYTHING

_FEED_EVERY = 0.1
_PAUSED_EVERY = 1
_TIDY_EVERY = 30


@asynccontextmanager
async def keep_batches(reach: Reach) -> AsyncIterator[Reach]:
    """Yields the worker's `Reach`, through which the agent `run_batch` starts batches."""
    host = Host(reach)
    tidy_every = min(host.config.retention / 2, _TIDY_EVERY)
    feeding = partial(every, _FEED_EVERY, _Feeder(host).feed_all)
    tidying = partial(every, tidy_every, partial(forget_old_batches, host), lambda: host.is_leader)
    async with host.running(feeding, tidying):
        yield reach


class _Feeder:
    """Every worker that takes any task feeds every batch, so none depends on one worker."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._may_have_batches = asyncio.Event()
        self._may_have_batches.set()
        host.listen(self._hear)

    def _hear(self, topics: Sequence[str]) -> None:
        if self._host.takes_any_task and (TO_FEED in topics or EVERYTHING in topics):
            self._may_have_batches.set()

    async def feed_all(self) -> None:
        await self._may_have_batches.wait()
        self._may_have_batches.clear()
        if not self._host.takes_any_task:
            return
        batches = await read_batches(self._host, await self._host.members(TO_FEED))
        if batches:
            self._may_have_batches.set()
        for batch in batches:
            with suppress(UnknownAgent):  # a worker that has the agent will feed it
                while await feed(batch):
                    batch = await batch.reread()
        if batches and all(batch.is_paused for batch in batches):
            await asyncio.sleep(_PAUSED_EVERY)
