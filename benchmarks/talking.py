"""The agents that call tools and stream, and a project that has them."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

from benchmarks.conversation import INSTRUCTIONS, MOST_TURNS, ToolLoop, look_up
from benchmarks.servers import store
from benchmarks.sqlite_size import sqlite_bytes
from reach_core import Context, Reach, agent


@agent(max_turns=MOST_TURNS)
async def reader(ctx: Context, text: str) -> str:
    return await ctx.complete(INSTRUCTIONS, text, tools=[look_up])


@agent
async def speaker(ctx: Context, text: str) -> str:
    return await ctx.complete("Speak.", text, stream=True)


@contextmanager
def project(system: str, model_url: str) -> Iterator[str]:
    """Make the working directory a project on an empty store, and yield the store's URL."""
    with store(system) as url:
        model = f'[models.default]\nadapter = "openai"\nmodel = "scripted"\nbase_url = "{model_url}"\n'
        Path("reach.toml").write_text(f'storage = "{url}"\napps = ["{__name__}"]\n{model}')
        yield url


@asynccontextmanager
async def start(system: str, model_url: str) -> AsyncIterator[ToolLoop]:
    with project(system, model_url) as url:
        # Hints wake other processes, and are deleted within seconds.
        stored_bytes = partial(sqlite_bytes, url.removeprefix("sqlite:///"), without="hints")
        async with Reach(agents=[reader]) as reach:
            yield ToolLoop(partial(reach.run, reader), stored_bytes if system == "sqlite" else None)
