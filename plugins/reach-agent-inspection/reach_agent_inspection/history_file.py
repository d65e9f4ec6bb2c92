"""A history in a SQLite file of its own, which is only ever read."""

import sqlite3
from contextlib import closing
from pathlib import Path

from reach_agent_inspection.tickets import Ticket

AT_ONCE = 5000
_QUERY = "SELECT place, id, title, body FROM tickets WHERE place > ? ORDER BY place LIMIT ?"


class HistoryFile:
    def __init__(self, path: Path) -> None:
        self._path = path

    def edition(self) -> str | None:
        """Tells this file from another machine's, and from itself before a change. `None` if there is no file."""
        if not self._path.is_file():
            return None
        status = self._path.stat()
        return f"{status.st_size}:{status.st_mtime_ns}"

    def read(self, *, after: int) -> dict[int, Ticket]:
        """The next tickets, by their places, which count from 1 in the order of inspection."""
        try:
            with closing(sqlite3.connect(self._path, timeout=60)) as database:
                rows = database.execute(_QUERY, (after, AT_ONCE))
                return {place: Ticket(id=id, title=title, body=body) for place, id, title, body in rows}
        except sqlite3.Error as error:
            raise OSError(f"cannot use the history at {self._path}: {error}") from error
