"""Listing tasks, newest first, from the indexes that the filters name."""

import heapq
from itertools import islice

from reach_core.calls.connection import Connection
from reach_core.calls.stored import load
from reach_core.client.status import TaskStatus, summarise
from reach_core.protocol import keys
from reach_core.protocol.states import ENDED, State

_LARGEST_PAGE = 2000

_Filter = list[str]
"""A task passes if any of these indexes has it."""


async def list_tasks(
    connection: Connection,
    state: State | None,
    agent: str | None,
    indexes: list[str],
    after: str,
    before: str,
    limit: int,
) -> list[TaskStatus]:
    """Those in the state, of the agent, and in all of the `indexes`."""
    filters = [[index] for index in indexes]
    if agent:
        filters.append([keys.tasks_of(agent)])
    if state:
        filters.append([keys.tasks_in(state) if state in (*ENDED, State.MANUAL_REVIEW) else keys.OPEN_TASKS])
    filters = filters or [[keys.OPEN_TASKS, *map(keys.tasks_in, ENDED)]]

    found: list[TaskStatus] = []
    size = min(limit, _LARGEST_PAGE)
    while len(found) < limit and before:
        pages = [await _page(connection, each, after, before, size) for each in filters]
        ids = sorted(set(pages[0]).intersection(*pages[1:]), reverse=True)
        statuses = await summarise(connection, await load(connection, ids))
        found += [status for status in statuses if state in (None, status.state)]
        before, size = _next_bound(pages, size), min(size * 4, _LARGEST_PAGE)
    return found[:limit]


async def _page(connection: Connection, indexes: _Filter, after: str, before: str, size: int) -> list[str]:
    scans = [
        await connection.store.scan(name, after=after, before=before, limit=size, reverse=True) for name in indexes
    ]
    return list(islice(heapq.merge(*scans, reverse=True), size))


def _next_bound(pages: list[list[str]], size: int) -> str:
    """Where the next pages begin, or "" if no task is left that could be in all of them.

    The pages have been compared down to the end of the one that ends first. Below that, the search can skip to the
    next task of the sparsest.
    """
    compared_to = max((page[-1] for page in pages if len(page) == size), default="")
    bound = compared_to
    for page in pages:
        if below := [id for id in page if id < compared_to]:
            bound = min(bound, f"{below[0]}~")
        elif len(page) < size:
            return ""
    return bound
