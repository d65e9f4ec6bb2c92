"""The agents of the fault run of long work: an order takes signals, emits, races a deadline and spawns a survey."""

import asyncio

from reach_core import Context, agent
from tests.faults.trees import note

ITEMS = 3
DEADLINE = 0.1


@agent
async def order(ctx: Context, number: int) -> dict:
    note(ctx, "start", works_for=0.04, number=number)
    await asyncio.sleep(0.04)
    items = []
    for _ in range(ITEMS):
        items.append(await ctx.receive("item"))
        ctx.emit(items)
    try:
        extra = await ctx.receive("extra", timeout=DEADLINE)
    except TimeoutError:
        extra = None
    ctx.emit({"extra": extra})
    return {"items": items, "extra": extra, "survey": await ctx.spawn(survey, number)}


@agent
def survey(number: int) -> int:
    return number
