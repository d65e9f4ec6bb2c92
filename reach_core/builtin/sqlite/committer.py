"""Commits in a thread, so that the event loop can run agents while SQLite writes its log.

The transaction holds the file's write lock, so the thread must not be left waiting for the GIL. The loop therefore
stands still until the thread is about to commit, which SQLite then does without the GIL.
"""

import asyncio
import threading
from contextlib import suppress
from queue import SimpleQueue

import apsw

from reach_core.builtin.sqlite.database import Database
from reach_core.extend import resolve


class Committer(threading.Thread):
    def __init__(self, database: Database) -> None:
        super().__init__(name="reach-sqlite-commit", daemon=True)
        self._database = database
        self._requests: SimpleQueue[asyncio.Future[None] | None] = SimpleQueue()
        self._has_begun: SimpleQueue[None] = SimpleQueue()

    def commit(self) -> asyncio.Future[None]:
        """Commit the open transaction. Nothing else may use the connection until the future is done."""
        if not self.ident:
            self.start()
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._requests.put(done)
        self._has_begun.get()
        return done

    def stop(self) -> None:
        if self.ident:
            self._requests.put(None)
            self.join()

    def run(self) -> None:
        while done := self._requests.get():
            failure = None
            self._has_begun.put(None)
            try:
                with self._database as connection:
                    commit(connection)
            except Exception as error:
                failure = error
            with suppress(RuntimeError):  # the loop has closed
                done.get_loop().call_soon_threadsafe(resolve, done, failure)


def commit(connection: apsw.Connection) -> None:
    try:
        connection.execute("COMMIT")
    except BaseException:
        roll_back(connection)
        raise


def roll_back(connection: apsw.Connection) -> None:
    if connection.in_transaction:  # after some errors, such as a full disk, SQLite has rolled back by itself
        connection.execute("ROLLBACK")
