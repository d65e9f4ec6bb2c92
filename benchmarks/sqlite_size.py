"""How much a SQLite database holds.

It is counted in another process. Two copies of SQLite in one process do not see each other's locks, so closing the
database here would delete the write-ahead log from under a store that uses APSW.
"""

import sqlite3
import subprocess
import sys
from contextlib import closing

_COLUMNS = "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table'"


def sqlite_bytes(path: str, *, without: str = "") -> int:
    """The length of all values in all tables, but the one that is named."""
    return int(subprocess.check_output([sys.executable, "-m", __name__, path, without]))


def _count(path: str, without: str) -> int:
    with closing(sqlite3.connect(path)) as database:
        return sum(
            database.execute(f'SELECT sum(length(CAST("{column}" AS BLOB))) FROM "{table}"').fetchone()[0] or 0
            for table, column in database.execute(_COLUMNS).fetchall()
            if table != without
        )


if __name__ == "__main__":
    print(_count(*sys.argv[1:]))
