"""A connection to the SQLite file, in a process that may fork at any moment.

SQLite notes in the process's memory which file locks it holds. A forked child inherits the notes but not the locks. So
any connection that the child opens to the same file goes without locks, and other processes then delete the log that
it writes to. The notes last as long as one inherited connection is open.

So a fork waits until no other thread is using a connection, and the child closes them all before it does anything
else. That writes nothing, and releases no lock of the parent's, whose connections stay as they are.

APSW is used because it bundles a recent SQLite. Most machines have one from before 3.51.3, in which a checkpoint that
races another connection's write can corrupt the file.
"""

import os
import threading
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

import apsw

from reach_core import UsageError
from reach_core.builtin.sqlite.log_locks import LogLocks

_FLAGS = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE | apsw.SQLITE_OPEN_URI


class Database:
    """`with database as connection` lends the connection, and holds off forks until the block is left.

    It connects on first use. A statement waits up to `timeout` seconds for another connection's lock on the file.
    """

    def __init__(self, path: Path, *, timeout: float) -> None:
        self.is_inherited = False
        """Whether this process is a fork of the one that made this object."""
        self._path = path.resolve()
        self._timeout = timeout
        self._connection: apsw.Connection | None = None
        self._in_use = threading.RLock()  # re-entrant, since a signal handler may fork in the thread that holds it
        with _forking:
            _databases.add(self)

    def __enter__(self) -> apsw.Connection:
        self.refuse_if_inherited()
        self._in_use.acquire()
        try:
            return self._connection or self._connect()
        except BaseException:
            self._in_use.release()
            raise

    def __exit__(self, *_: object) -> None:
        self._in_use.release()

    def refuse_if_inherited(self) -> None:
        if self.is_inherited:
            raise UsageError("this Reach was opened before the process forked; open a new one in the child")

    def lock_log(self) -> None:
        """Keep the write-ahead log from being deleted, until this process closes its last connection to the file."""
        with _forking:
            if self._path not in _log_locks:
                _log_locks[self._path] = LogLocks(self._path)

    def close(self) -> None:
        with _forking, self._in_use, ExitStack() as afterwards:
            _databases.discard(self)
            is_last = not any(other._path == self._path for other in _databases)
            if is_last and (locks := _log_locks.pop(self._path, None)):
                locks.release()  # first, or this connection could not empty and delete the log as it closes
                afterwards.callback(locks.close)
            if self._connection:
                self._connection.close()

    def _connect(self) -> apsw.Connection:
        uri = "file:" + quote(bytes(self._path), safe="")  # APSW takes a plain path only if it is valid UTF-8
        connection = self._connection = apsw.Connection(uri, _FLAGS, statementcachesize=512)
        connection.transaction_mode = "IMMEDIATE"
        connection.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)  # or `LIMIT ?` has its statement compiled at every use
        connection.set_busy_timeout(int(self._timeout * 1000))
        connection.execute("PRAGMA checkpoint_fullfsync = ON")  # on macOS, a plain sync stops at the drive's cache
        # A transaction stays in memory until it commits, so a child can drop its copy without touching shared pages.
        connection.execute("PRAGMA cache_spill = OFF")
        return connection

    def _close_inherited(self) -> None:
        self.is_inherited = True
        if self._connection:
            self._connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
            self._connection.close(force=True)


_databases: set[Database] = set()
"""Those that have not been closed."""
_log_locks: dict[Path, LogLocks] = {}
_forking = threading.RLock()
_paused: list[Database] = []
"""During a fork, those whose lock the forking thread holds."""


def _pause() -> None:
    _forking.acquire()
    for database in list(_databases):
        database._in_use.acquire()
        _paused.append(database)


def _resume() -> None:
    while _paused:
        _paused.pop()._in_use.release()
    _forking.release()


def _close_in_child() -> None:
    for database in _databases.intersection(_paused):  # one may have been closed while the fork waited for it
        database._close_inherited()
    _databases.clear()
    while _log_locks:
        _log_locks.popitem()[1].close()  # not released, since the parent shares them
    _resume()


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_close_in_child)
