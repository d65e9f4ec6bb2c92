"""The agents whose tasks are in the stored samples. A recorded result that ran again would say "again"."""

import os
from datetime import UTC, datetime

from reach_core import Context, Failure, agent, pipeline

RECORDING = "RECORDING_A_SAMPLE"


def stamp(text: str) -> str:
    return text if RECORDING in os.environ else "again"


@agent
def early(text: str) -> str:
    return stamp(text)


@agent
def late(text: str) -> str:
    """Not served while the sample is recorded."""
    return text.upper()


@agent(retries=0)
def fussy(n: int) -> int:
    if n < 0:
        raise Failure("negative")
    return 10 // n


@agent
async def waiter(ctx: Context, when: datetime) -> list[str]:
    recorded = [
        await ctx.step(stamp, "步骤"),
        await ctx.complete("Say it.", "answer"),
        await ctx.call(early, f"{when:%Y}"),
    ]
    await ctx.sleep(0.01)
    return [*recorded, *await ctx.gather(ctx.call(early, "child"), ctx.call(late, "late"))]


@agent
async def divider(ctx: Context, n: int) -> list[object]:
    return [await ctx.call(early, "sibling"), await ctx.call(fussy, n)]


@agent
async def asker(ctx: Context) -> int:
    return await ctx.ask("How many?", output=int)


@agent
async def mortal(ctx: Context) -> str:
    recorded = await ctx.step(stamp, "before")
    if RECORDING in os.environ:
        os._exit(0)
    return recorded


chain = pipeline("chain", early, late)
WHEN = datetime(2027, 1, 2, tzinfo=UTC)
SETTINGS = {
    "retention": 1e10,
    "models": {"default": {"adapter": "scripted", "model": "scripted"}},
    "worker": {"unload_after": 0, "lease": 1},
    "redis": {"allow_data_loss": True},
}
