"""The SQLite store.

Transactions run on the event loop, with no `await` inside, so an agent that blocks the loop can never do so while the
write lock is held. Only the commit of a large batch is worth handing to a thread. A lock held by another process is
awaited, not blocked on.

Commits reach the operating system at once; a thread syncs them to disk within a second.
"""

import asyncio
import secrets
import threading
import time
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import apsw
from msgspec import structs

from reach_core import Config, ConfigError, StoreUnavailable
from reach_core.builtin.sqlite import claiming
from reach_core.builtin.sqlite.claiming import as_json
from reach_core.builtin.sqlite.committer import Committer, commit, roll_back
from reach_core.builtin.sqlite.database import Database
from reach_core.builtin.sqlite.draft import Draft
from reach_core.storage import EVERYTHING, FORMAT, LEASE, Batch, Claim, Health, QueueStatus, Reply, Store

_T = TypeVar("_T")
_LOCK_PATIENCE = 5
_LARGE_BATCH = 20
_SYNC_EVERY = 0.2  # often, so that the checkpoint which SQLite runs on the loop finds little left to do


def from_url(url: str, config: Config) -> "SQLiteStore":
    """`sqlite:///relative.db`, `sqlite:////absolute.db`, or a folder, ending in `/`, with a file per namespace."""
    location = url.removeprefix("sqlite:///")
    if location in (url, "", ":memory:"):
        raise ConfigError(f"storage {url!r} should name a file, as in sqlite:///reach.db or sqlite:////var/reach.db")
    path = config.root / Path(location).expanduser()
    if location.endswith("/"):
        path /= f"{config.namespace}.db"
    elif config.namespace != "reach":
        path = path.with_stem(f"{path.stem}.{config.namespace}")
    return SQLiteStore(path, fsync=config.sqlite.fsync)


class SQLiteStore(Store):
    """A store in one file. `clock` lets a test move time."""

    def __init__(self, path: Path, *, fsync: str = "everysec", clock: Callable[[], float] = time.time) -> None:
        self.path = path
        self._fsync = fsync
        self._clock = clock
        self._name = secrets.token_hex(8)
        self._owner = ""
        self._last: tuple[int, Reply] | None = None
        self._pause = 0.0
        self._unsynced = False
        self._committing: asyncio.Future[None] | None = None
        self._turn = asyncio.Lock()
        """Puts in line those who wait for a commit to end, or the next batch would always be first."""
        self._closing = threading.Event()
        self._janitor = threading.Thread(target=self._keep_tidy, name="reach-sqlite", daemon=True)

    async def open(self) -> None:
        with self._errors():
            if not self.path.parent.exists():
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                (self.path.parent / ".gitignore").write_text("*\n")
            if not self.path.exists():  # closing a descriptor of an open database would drop this process's locks
                self.path.touch(mode=0o600)
        self._on_loop = Database(self.path, timeout=0)
        self._committer = Committer(self._on_loop)
        try:
            await self._when_unlocked(self._prepare)
        except BaseException:
            self._on_loop.close()
            raise
        self._on_loop.lock_log()
        self._janitor.start()

    async def close(self) -> None:
        if self._on_loop.is_inherited:
            return  # the owner is the parent process's, which may still be using it
        if self._owner:
            with suppress(StoreUnavailable):
                await self._when_unlocked(lambda: self._forget(self._owner))
        self._committer.stop()
        self._closing.set()
        self._janitor.join()
        self._on_loop.close()

    async def exchange(self, batch: Batch) -> Reply:
        in_thread = len(batch.changes) >= _LARGE_BATCH
        reply = await self._when_unlocked(lambda: self._answer_again(batch) or self._transact(batch, in_thread))
        if self._database.in_transaction:
            self._committing = self._committer.commit()
            self._committing.add_done_callback(self._after_commit)
            with self._errors():
                await asyncio.shield(self._committing)
        else:
            await asyncio.sleep(0)  # or a worker with a steady supply of work would never let others run
        if unread := [claim.key for claim in reply.claims if not claim.record]:
            records, token = dict(zip(unread, await self.read(unread), strict=True)), claiming.token_of(batch)
            claims = [Claim(claim.queue, claim.key, claim.record or records[claim.key]) for claim in reply.claims]
            return structs.replace(reply, claims=[claim for claim in claims if claim.record.get(LEASE) == token])
        return reply

    async def read(self, keys: Sequence[str], fields: Sequence[str] = ()) -> list[dict[str, bytes]]:
        query = (
            "SELECT each.key, field, records.value FROM json_each(:keys) each JOIN records ON records.key = each.value"
        )
        if fields:
            query += " AND field IN (SELECT value FROM json_each(:fields))"
        if not fields or LEASE in fields:
            query += f"""
                UNION ALL SELECT each.key, '{LEASE}', token FROM json_each(:keys) each
                JOIN items ON items.key = each.value WHERE token IS NOT NULL"""
        records: list[dict[str, bytes]] = [{} for _ in keys]
        for position, field, value in await self._query(query, {"keys": as_json(keys), "fields": as_json(fields)}):
            records[position][field] = value
        return records

    async def pick(self, pairs: Sequence[tuple[str, str]]) -> list[bytes | None]:
        query = """SELECT (
            SELECT value FROM records
            WHERE key = json_extract(each.value, '$[0]') AND field = json_extract(each.value, '$[1]')
        ) FROM json_each(?) each"""
        return [value for (value,) in await self._query(query, (as_json(pairs),))]

    async def scan(
        self, index: str, *, after: str = "", before: str = "~", limit: int, reverse: bool = False
    ) -> list[str]:
        query = f"""SELECT member FROM members WHERE name = ? AND member > ? AND member < ?
                    ORDER BY member {"DESC" if reverse else ""} LIMIT ?"""
        return [member for (member,) in await self._query(query, (index, after, before, limit))]

    async def queues(self) -> list[QueueStatus]:
        query = """
            SELECT name, sum(ready), sum(held), min(oldest) FROM (
                SELECT place name, count(*) ready, 0 held, min(at) oldest FROM items WHERE place > '!' GROUP BY place
                UNION ALL SELECT queue, 0, count(*), NULL FROM items WHERE place > '' AND place < '!' GROUP BY queue
            ) GROUP BY name"""
        return [QueueStatus(*row) for row in await self._query(query, ())]

    async def held(self) -> list[str]:
        return [key for (key,) in await self._query("SELECT key FROM items WHERE place > '' AND place < '!'", ())]

    async def abandoned(self, limit: int) -> dict[str, bytes]:
        found: dict[str, bytes] = {}
        for (owner,) in await self._query("SELECT owner FROM owners WHERE until < ?", (self._clock(),)):
            held = await self._query("SELECT key, token FROM items WHERE place = ? LIMIT ?", (f" {owner}", limit))
            found.update(held[: limit - len(found)])
            if not held:
                await self._when_unlocked(lambda owner=owner: self._forget(owner))  # type: ignore[misc]
        return found

    async def hints(self) -> AsyncGenerator[list[str], None]:
        [(seen,)] = await self._query("SELECT coalesce(max(id), 0) FROM hints", ())
        yield [EVERYTHING]
        query = "SELECT id, iif(sender = ?, '', topics) FROM hints WHERE id > ?"
        while True:
            self._pause = min(self._pause * 1.1 + 0.001, 0.025)  # look often just after activity, then less
            await asyncio.sleep(self._pause)
            if rows := await self._query(query, (self._name, seen)):
                topics = [EVERYTHING] if rows[0][0] > seen + 1 else " ".join(row[1] for row in rows).split()
                seen = rows[-1][0]
                if topics:
                    self._pause = 0
                    yield topics

    def renew(self, owner: str, lease: float) -> None:
        with self._own_connection(timeout=_LOCK_PATIENCE) as database:
            database.execute("REPLACE INTO owners VALUES (?, ?)", (owner, self._clock() + lease))

    def peek(self, key: str, field: str) -> bytes | None:
        query = "SELECT value FROM records WHERE key = ?1 AND field = ?2"
        query += f" UNION ALL SELECT token FROM items WHERE key = ?1 AND ?2 = '{LEASE}'"
        with self._own_connection(timeout=_LOCK_PATIENCE) as database:
            value: bytes | None = database.execute(query + " LIMIT 1", (key, field)).get
        return value

    async def health(self) -> Health:
        [(size,)] = await self._query("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size", ())
        durability = "synced at every commit" if self._fsync == "always" else "synced every second"
        return Health(kind="sqlite", location=str(self.path), durability=durability, used_bytes=size)

    @contextmanager
    def _own_connection(self, timeout: float) -> Iterator[apsw.Connection]:
        """For work that blocks, in any thread or in a forked child."""
        with self._errors(), closing(Database(self.path, timeout=timeout)) as database, database as connection:
            yield connection

    def _prepare(self) -> None:
        database = self._database
        [(version,)] = database.execute("PRAGMA user_version")
        if version > FORMAT:
            raise ConfigError(f"{self.path} has format {version}, and this release reads up to {FORMAT}: upgrade it")
        if not version:
            schema = Path(__file__).with_name("schema.sql").read_text(encoding="utf-8")
            database.execute("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL").fetchall()
            with database:
                database.execute(f"{schema} PRAGMA user_version = {FORMAT};")
        elif version < FORMAT:  # the old data is read as it is, and an older release must not read what follows
            database.execute(f"PRAGMA user_version = {FORMAT}")
        database.execute(f"""
            PRAGMA synchronous = {"FULL" if self._fsync == "always" else "NORMAL"}; PRAGMA fullfsync = ON;
            PRAGMA wal_autocheckpoint = 8000; PRAGMA journal_size_limit = 40000000;
            PRAGMA cache_size = -32000; PRAGMA temp_store = MEMORY""").fetchall()  # a script stops at each row

    def _answer_again(self, batch: Batch) -> Reply | None:
        if not self._last or batch.owner != self._owner or batch.number > self._last[0]:
            return None
        number, reply = self._last
        return reply if batch.number == number else Reply(self._clock(), {}, [], [], [], reply.next_due)

    def _transact(self, batch: Batch, leave_open: bool) -> Reply:
        self._database.execute("BEGIN IMMEDIATE")
        try:
            reply = self._write(batch)
        except BaseException:
            roll_back(self._database)
            raise
        if not leave_open:
            commit(self._database)
        without_records = [Claim(claim.queue, claim.key, {}) for claim in reply.claims]
        self._owner, self._last = batch.owner, (batch.number, structs.replace(reply, claims=without_records))
        self._unsynced |= bool(batch.changes)
        return reply

    def _after_commit(self, committed: asyncio.Future[None]) -> None:
        self._committing, self._unsynced = None, True
        if committed.exception():
            self._last = None  # so that the batch is applied when it is sent again

    def _write(self, batch: Batch) -> Reply:
        database, reply = self._database, Reply(self._clock(), {}, [], [], [], None)
        filled = self._promote(reply.now)
        draft = Draft(database, batch.changes, reply.now)
        topics = []
        for position, change in enumerate(batch.changes):
            if (guard := draft.apply(change)) is None:
                topics += change.topics
            else:
                reply.refused[position] = guard
        draft.take_out_of_queues()
        claiming.claim(database, draft, batch, reply)
        filled |= draft.write()
        reply.filled += filled.difference(reply.drained)
        if topics := topics + reply.filled:
            database.execute("INSERT INTO hints VALUES (NULL, ?, ?, ?)", (self._name, reply.now, " ".join(topics)))
            self._pause = 0
        reply.next_due = self._next_due()
        return reply

    def _next_due(self) -> float | None:
        due: float | None = self._database.execute("SELECT min(at) FROM items WHERE place = ''").get
        return due

    def _promote(self, now: float) -> set[str]:
        if (due := self._next_due()) is None or due > now:
            return set()
        promote = "UPDATE items SET place = queue WHERE place = '' AND at <= ? RETURNING queue"
        return {queue for (queue,) in self._database.execute(promote, (now,))}

    def _forget(self, owner: str) -> None:
        forget = "DELETE FROM owners WHERE owner = ?1 AND NOT EXISTS (SELECT 1 FROM items WHERE place = ' ' || ?1)"
        self._database.execute(forget, (owner,))

    def _keep_tidy(self) -> None:
        while not self._closing.wait(_SYNC_EVERY):
            if self._unsynced:
                self._tidy()
        if self._unsynced:
            self._tidy()

    def _tidy(self) -> None:
        self._unsynced = False
        try:
            with self._own_connection(timeout=0.5) as database:
                database.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()  # syncs the log before it copies from it
                old = "DELETE FROM hints WHERE at < ? AND id < (SELECT max(id) FROM hints)"
                database.execute(old, (self._clock() - 1,))
                if database.execute("PRAGMA freelist_count").get > 64:
                    database.execute("PRAGMA incremental_vacuum(4000)").fetchall()
                    self._unsynced = True
        except StoreUnavailable:
            self._unsynced = True

    async def _query(self, query: str, values: Sequence[Any] | dict[str, str]) -> list[Any]:
        rows = await self._when_unlocked(lambda: self._database.execute(query, values).fetchall())
        await asyncio.sleep(0)  # or a caller that polls would never let the worker run
        return rows

    async def _when_unlocked(self, action: Callable[[], _T]) -> _T:
        """Only such an action may use `self._database`, since forks are held off while it runs."""
        self._on_loop.refuse_if_inherited()
        deadline = time.monotonic() + _LOCK_PATIENCE
        while True:
            try:
                async with self._turn:
                    if self._committing:
                        await asyncio.wait([self._committing])
                    with self._on_loop as self._database:
                        return action()
            except apsw.Error as error:
                if not isinstance(error, apsw.BusyError) or time.monotonic() > deadline:
                    raise StoreUnavailable(f"cannot use {self.path}: {error}") from error
            await asyncio.sleep(0.001)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (apsw.Error, OSError) as error:
            raise StoreUnavailable(f"cannot use {self.path}: {error}") from error
