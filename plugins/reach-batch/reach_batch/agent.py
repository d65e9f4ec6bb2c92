"""An agent that runs a batch, for a schedule to name.

It reads and writes any file that its input names, so a project has it only if it lists this module in `apps`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, with_config

from reach_batch.batches import find_batch
from reach_batch.export import check_ending, export
from reach_batch.serving import missing_worker
from reach_batch.starting import Order, start
from reach_batch.status import read_status
from reach_core import Context, Failure, Reach, UsageError, agent
from reach_core.extend import Host, service

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 300


@with_config(extra="forbid")
@dataclass(frozen=True, kw_only=True)
class Job(Order):
    """The options of `reach batch run`, and a file to export to, in which `{name}` stands for the batch's name."""

    output: Annotated[Path, AfterValidator(check_ending)] | None = None


@agent
async def run_batch(ctx: Context, job: Job) -> str:
    """Start a new batch from a file, wait until no row can go further without a person, and export it."""
    reach, root = service(ctx, Reach), ctx.config.root
    name = f"{job.name}-{await ctx.now():%Y%m%dT%H%M%S}"

    async def begin() -> None:
        with _as_failure():
            # Checked first: a batch that nobody serves would never end, and spend once a worker came.
            if missing := await missing_worker(reach, job.agent, job.priority):
                raise Failure(
                    f"no worker is running to serve {missing}: start `reach worker`, or use `reach batch run`"
                )
            await start(reach, replace(job, name=name, file=root / job.file), say=ctx.log.info)

    async def is_at_work() -> bool:
        status = await read_status(reach, await find_batch(Host(reach), name))
        return status.state == "running" or status.running > 0

    async def finish() -> str:
        batch = await find_batch(Host(reach), name)
        if job.output:
            with _as_failure():
                await export(reach, batch, root / str(job.output).replace("{name}", name))
        status = await read_status(reach, batch)
        return f"batch {name} is {status.state}: {status.tally()}"

    await ctx.step(begin, key="begin")
    pause = _FIRST_PAUSE
    while await ctx.step(is_at_work):
        await ctx.sleep(pause)
        pause = min(pause * 1.5, _LONGEST_PAUSE)  # each look is recorded, so a long batch gets fewer
    return await ctx.step(finish, key="finish")


@contextmanager
def _as_failure() -> Iterator[None]:
    """A bad file stays bad, and a task in review would make its schedule skip the next ticks."""
    try:
        yield
    except UsageError as error:
        raise Failure(str(error)) from error
