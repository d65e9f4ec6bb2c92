"""Finding tasks by agent, key, session or label. Each is a look-up in an index, so no search reads every task."""

import asyncio
from collections.abc import Mapping, Sequence
from datetime import datetime

from reach_console.site import Site
from reach_core import State, TaskStatus


async def search(
    site: Site,
    text: str,
    *,
    states: Sequence[State | None] = (None,),
    agent: str | None = None,
    session: str | None = None,
    labels: Mapping[str, str] = {},
    since: datetime | None = None,
    before: str | None,
    limit: int,
) -> list[TaskStatus]:
    """The tasks whose key is `text`, or whose agent's name contains it, newest first. A state of `None` is any."""
    reach = site.reach
    named: Sequence[str | None] = [agent]
    keyed: list[TaskStatus] = []
    if text:
        known = [agent] if agent else {text, *await site.profiles()}
        named = [name for name in known if text.casefold() in name.casefold()]
        tasks = await asyncio.gather(*(reach.find(name, text) for name in known))
        keyed = [await task.status() for task in tasks if task]
    pages = [
        await reach.tasks(
            state=state, agent=name, session=session, labels=labels, since=since, before=before, limit=limit
        )
        for name in named
        for state in states
    ]
    found = {status.task_id: status for page in pages for status in page} | {
        status.task_id: status
        for status in keyed
        if (None in states or status.state in states)
        and session in (None, status.session)
        and labels.items() <= status.labels.items()
        and (not since or status.created_at >= since.timestamp())
        and (not before or status.task_id < before)
    }
    return [found[id] for id in sorted(found, reverse=True)[:limit]]
