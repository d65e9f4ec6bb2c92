"""Reading from the store: through outages, in pages, and with one round trip for many readers."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from itertools import islice
from typing import TypeVar

from reach_core.calls.background import Background, resolve
from reach_core.errors import StoreUnavailable
from reach_core.storage import Store

_T = TypeVar("_T")
_Pairs = Sequence[tuple[str, str]]
_Values = list[bytes | None]

RETRY_EVERY = 0.25
_PAGE = 5000


async def patiently(request: Callable[[], Awaitable[_T]]) -> _T:
    """Repeat a request until the store is there to answer it."""
    while True:
        try:
            return await request()
        except StoreUnavailable:
            await asyncio.sleep(RETRY_EVERY)


class Reader:
    def __init__(self, store: Store, background: Background) -> None:
        self._store = store
        self._background = background
        self._picks: dict[asyncio.Future[_Values], _Pairs] = {}
        """Those that wait for the next round trip."""
        self._being_picked: dict[asyncio.Future[_Values], _Pairs] = {}
        self._is_picking = False

    async def read(self, keys: Sequence[str], fields: Sequence[str] = ()) -> list[dict[str, bytes]]:
        """Read records, waiting out an outage of any length."""
        return await patiently(lambda: self._store.read(keys, fields))

    async def members(self, index: str, *, after: str = "", before: str = "~") -> list[str]:
        """Return a whole range of an index, a page at a time."""
        found: list[str] = []
        while True:
            page = await self._store.scan(index, after=after, before=before, limit=_PAGE)
            found += page
            if len(page) < _PAGE:
                return found
            after = page[-1]

    async def pick_with_others(self, pairs: _Pairs) -> _Values:
        """Read fields in order, waiting out an outage. All who ask during one round trip share the next."""
        future: asyncio.Future[_Values] = asyncio.get_running_loop().create_future()
        self._picks[future] = pairs
        if not self._is_picking:
            self._is_picking = True
            self._background.spawn(self._pick_until_done())
        return await future

    def fail_all(self, error: Exception) -> None:
        for future in (*self._being_picked, *self._picks):
            resolve(future, error)

    async def _pick_until_done(self) -> None:
        try:
            while self._picks:
                await self._pick_once()
        finally:
            self._is_picking, self._being_picked = False, {}

    async def _pick_once(self) -> None:
        picks = self._being_picked = self._picks
        self._picks = {}
        all_pairs = [pair for pairs in picks.values() for pair in pairs]
        try:
            values = iter(await patiently(lambda: self._store.pick(all_pairs)))
        except Exception as error:
            for future in picks:
                resolve(future, error)
        else:
            for future, pairs in picks.items():
                resolve(future, list(islice(values, len(pairs))))
