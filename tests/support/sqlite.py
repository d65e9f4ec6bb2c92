"""Looks into a store's file. Never with `sqlite3`: two copies of SQLite in a process undo each other's file locks."""

from contextlib import closing

import apsw


def open_sqlite(path):
    connection = apsw.Connection(str(path))
    connection.set_busy_timeout(30_000)
    return closing(connection)
