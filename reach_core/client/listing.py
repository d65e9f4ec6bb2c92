"""Listing tasks, newest first, from the indexes that the filters name."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from reach_core.calls.connection import Connection
from reach_core.calls.stored import load
from reach_core.calls.task_lists import UNFINISHED
from reach_core.client.status import TaskStatus, summarise
from reach_core.protocol import keys
from reach_core.protocol.records import OPEN
from reach_core.protocol.states import ENDED, State

_LARGEST_PAGE = 2000


class _Filter(NamedTuple):
    """A task passes if any of the indexes has it, or it is among the `ids`, which are newest first."""

    indexes: list[str]
    ids: Sequence[str] = ()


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
    filters = [_Filter([index]) for index in indexes]
    if agent:
        filters.append(_Filter([keys.tasks_of(agent)]))
    if state:
        filters.append(await _perhaps_in(connection, state))
    filters = filters or [_Filter([keys.tasks_in(name) for name in (*UNFINISHED, *ENDED)])]

    found: list[TaskStatus] = []
    size = min(limit, _LARGEST_PAGE)
    while len(found) < limit and before:
        pages = [await _page(connection, each, after, before, size) for each in filters]
        ids = sorted(set(pages[0]).intersection(*pages[1:]), reverse=True)
        statuses = await summarise(connection, await load(connection, ids))
        found += [status for status in statuses if state in (None, status.state)]
        before, size = _next_bound(pages, size), min(size * 4, _LARGEST_PAGE)
    return found[:limit]


async def _perhaps_in(connection: Connection, state: State) -> _Filter:
    """A worker writes nothing when it claims a call, so the tasks that workers have are found by their claims."""
    if state in ENDED or state in (State.MANUAL_REVIEW, State.CREATED):
        return _Filter([keys.tasks_in(state)])
    if state is State.DISPATCHED:
        return _Filter([keys.tasks_in(state), keys.tasks_in(OPEN)])
    held = [key.removeprefix(keys.call("")) for key in await connection.store.held() if key.startswith(keys.call(""))]
    calls = [stored.call for stored in await load(connection, held)]
    ids = sorted({call.task_id for call in calls if call.origin == call.task_id and call.state is state}, reverse=True)
    return _Filter([keys.tasks_in(state), keys.tasks_in(OPEN)] if state is State.SUSPENDED else [], ids)


async def _page(connection: Connection, filter: _Filter, after: str, before: str, size: int) -> list[str]:
    found = set(islice((id for id in filter.ids if after < id < before), size))
    for index in filter.indexes:
        found.update(await connection.store.scan(index, after=after, before=before, limit=size, reverse=True))
    return sorted(found, reverse=True)[:size]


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
