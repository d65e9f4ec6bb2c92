"""Tickets from earlier inspections, in a SQLite file.

A ticket keeps the place it got when its id was first seen, and an inspection sees nothing beyond the last of its own
tickets. So inspecting a file again, after a crash or a month later, compares it with the same tickets.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from reach_agent_inspection.tickets import Ticket
from reach_core import Failure

_TABLE = "CREATE TABLE IF NOT EXISTS tickets (place INTEGER PRIMARY KEY, id TEXT UNIQUE, title TEXT, body TEXT)"
_REMEMBER = """
    INSERT INTO tickets (id, title, body) VALUES (?, ?, ?)
    ON CONFLICT (id) DO UPDATE SET title = excluded.title, body = excluded.body
    RETURNING place
"""


def remember(path: Path, tickets: list[Ticket]) -> list[Ticket]:
    """Store the tickets, which come earliest first. Return them and all that were known before them, in order."""
    if len({ticket.id for ticket in tickets} - {""}) < len(tickets):
        raise Failure(
            "[inspection] history needs a different id on each ticket; [inspection.columns] id names the column"
        )
    with _open(path) as database:
        places = [database.execute(_REMEMBER, (each.id, each.title, each.body)).fetchone()[0] for each in tickets]
        last = max(places, default=0)
        rows = database.execute("SELECT id, title, body FROM tickets WHERE place <= ? ORDER BY place", (last,))
        return [Ticket(id=name, title=title, body=body) for name, title, body in rows]


def recall(path: Path, ids: list[str]) -> list[Ticket]:
    """The remembered tickets with these ids."""
    tickets = []
    with _open(path) as database:
        for name in ids:
            row = database.execute("SELECT title, body FROM tickets WHERE id = ?", (name,)).fetchone()
            if row is None:
                raise Failure(f"the history at {path} lacks a ticket that inspect.similar found in its own")
            tickets.append(Ticket(id=name, title=row[0], body=row[1]))
    return tickets


@contextmanager
def _open(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=60)) as database, database:
            database.execute(_TABLE)
            yield database
    except (OSError, sqlite3.Error) as error:
        raise OSError(f"cannot use the history at {path}: {error}") from error
