"""Agent-Reach as a user runs it: a `reach.toml` that names a store and the agents, and otherwise the defaults."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from benchmarks import agents
from benchmarks.processes import running
from benchmarks.servers import store
from benchmarks.workloads import Payload, System, expect, payload, run_chain
from reach_core import Agent, Reach, Task

REACH = Path(sys.executable).with_name("reach")

_In = TypeVar("_In")
_Out = TypeVar("_Out")


@contextmanager
def project(system: str, tables: str = "") -> Iterator[str]:
    """Make the working directory a project on an empty store, and yield the store's URL."""
    with store(system) as url:
        Path("reach.toml").write_text(f'storage = "{url}"\napps = ["{agents.__name__}"]\n{tables}')
        yield url


@asynccontextmanager
async def worker() -> AsyncIterator[tuple[Reach, int]]:
    """Yield a client, and the process id of a `reach worker` that has begun to serve."""
    with running(REACH, "worker") as process:
        async with Reach() as reach:
            await run_chain(partial(reach.run, agents.first, priority="high", timeout=30), steps=1)
            yield reach, process.pid


@asynccontextmanager
async def served(system: str) -> AsyncIterator[Reach]:
    """Yield a client whose tasks are served: by a separate process or by itself, as the system's name says."""
    if system == "redis-worker":
        async with worker() as (reach, _):
            yield reach
    else:
        async with Reach(agents=agents.AGENTS) as reach:
            yield reach


@asynccontextmanager
async def start(system: str) -> AsyncIterator[System]:
    with project(system):
        async with served(system) as reach:
            yield System(
                chain=partial(reach.run, agents.chain),
                fan_out=lambda value, width: reach.run(agents.fan_out, (value, width)),
                controller=partial(reach.run, agents.controller),
            )


async def in_batches(action: Callable[[_In], Awaitable[_Out]], items: Sequence[_In]) -> list[_Out]:
    results: list[_Out] = []
    for first in range(0, len(items), 500):
        results += await asyncio.gather(*map(action, items[first : first + 500]))
    return results


async def queue(agent: Agent[Any, Any], count: int, **options: Any) -> list[tuple[str, Payload]]:
    """Submit tasks while nothing serves them. Returns the id and the payload of each."""
    values = [payload() for _ in range(count)]
    async with Reach() as reach:
        tasks: list[Task[Any]] = await in_batches(partial(reach.submit, agent, **options), values)
    return [(task.id, value) for task, value in zip(tasks, values, strict=True)]


async def finish(reach: Reach, queued: Sequence[tuple[str, Payload]], steps: int) -> None:
    """Wait for queued tasks, and check their results."""
    for task_id, value in queued:
        expect(await reach.task(task_id).result(), {**value, "hops": steps})
