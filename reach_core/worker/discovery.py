"""A worker learns a group's inner agents only once there is a call for them, since that may mean starting a program."""

import asyncio
from collections.abc import Sequence
from typing import Any

from reach_core.agents.agent import Agent
from reach_core.calls.runtime import Runtime
from reach_core.logs import get_logger
from reach_core.storage import EVERYTHING
from reach_core.worker.own_tasks import OwnTasks

_LONGEST_PAUSE = 30


async def once_called(
    runtime: Runtime, group: Agent[Any, Any], own_tasks: OwnTasks | None
) -> Sequence[Agent[Any, Any]]:
    """Wait for a call to the group or to one of its inner agents, and return those. It outlasts any failure."""
    prefixes = f"{group.name}.", f"{group.name}:"
    await (own_tasks.first_call(prefixes) if own_tasks else _first_call(runtime, prefixes))
    pause = 0.5
    while True:
        try:
            return await runtime.directory.inner_agents(group)
        except Exception as error:
            get_logger().warning(f"the calls to {group.name} wait: {error}")
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


async def _first_call(runtime: Runtime, prefixes: tuple[str, ...]) -> None:
    """Return once a queue whose name has one of these prefixes is heard of, or is found to hold a call."""
    is_heard_of, should_look = False, asyncio.Event()

    def hear(topics: Sequence[str]) -> None:
        nonlocal is_heard_of
        is_heard_of = is_heard_of or any(topic.startswith(prefixes) for topic in topics)
        if is_heard_of or EVERYTHING in topics:
            should_look.set()

    runtime.connection.listen(hear)
    while not is_heard_of:
        queues = await runtime.connection.patiently(runtime.store.queues)
        if any(queue.name.startswith(prefixes) for queue in queues):
            return
        await should_look.wait()
        should_look.clear()
