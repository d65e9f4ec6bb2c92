"""Locks that stop other connections from deleting the write-ahead log while this process uses it.

The last connection to a database deletes its log, and takes itself for the last if nobody else has a lock on the file.
But SQLite's locks belong to the whole process, which loses them all when it closes any descriptor of that file, as
`sqlite3.connect(...).close()` and `shutil.copy` do. Our later commits would then go to a deleted log.

So two of SQLite's locks are taken a second time, as locks of a kind that lasts as long as its own descriptor. This is
done on Linux. On Windows every lock is of that kind.
"""

import os
import struct
import sys
from contextlib import suppress
from pathlib import Path

_LOCKED_BYTES = {"": (2**30 + 2, 510), "-shm": (128, 1)}
"""By the ending of a file's name: the start and length of what every connection in WAL mode keeps a read lock on."""


class LogLocks:
    """Take them while a connection has the database open in WAL mode."""

    def __init__(self, database: Path) -> None:
        self._descriptors: list[int] = []
        if sys.platform != "linux":
            return
        for ending, (start, length) in _LOCKED_BYTES.items():
            with suppress(OSError):  # a file system without such locks leaves us with SQLite's own
                self._descriptors.append(os.open(f"{database}{ending}", os.O_RDONLY))
                _set_lock(self._descriptors[-1], start, length, is_held=True)

    def release(self) -> None:
        for descriptor in self._descriptors:
            with suppress(OSError):
                _set_lock(descriptor, 0, 0, is_held=False)

    def close(self) -> None:
        """Only once this process has no connection to the database, since this too drops SQLite's locks."""
        while self._descriptors:
            os.close(self._descriptors.pop())


def _set_lock(descriptor: int, start: int, length: int, *, is_held: bool) -> None:
    """A length of 0 means the whole file."""
    import fcntl  # which Windows lacks

    kind = fcntl.F_RDLCK if is_held else fcntl.F_UNLCK
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, struct.pack("hhqqi0q", kind, os.SEEK_SET, start, length, 0))
