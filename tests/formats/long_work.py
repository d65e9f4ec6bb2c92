"""The agents of the sample of what format 2 added: signals, streams, sessions, spawns, approvals and histories."""

from datetime import UTC, datetime

from reach_core import Context, agent

FAR_OFF = datetime(2099, 1, 1, tzinfo=UTC)


@agent
async def survey(number: int) -> int:
    return number


@agent
async def order(ctx: Context, number: int) -> list[object]:
    ctx.emit("reserved")
    await ctx.spawn(survey, number, at=FAR_OFF)
    deposit, rest = await ctx.receive("payment", output=int), await ctx.receive("payment", output=int)
    ctx.emit("paid")
    return [ctx.labels["tenant"], deposit, rest, await ctx.receive("address")]


def look_up(number: int) -> str:
    """Find an order."""
    return f"order {number} is paid"


@agent(approval=True)
async def refund(number: int) -> str:
    """Pay an order back."""
    return f"order {number} is refunded"


@agent
async def desk(ctx: Context, text: str) -> str:
    return await ctx.complete("Help.", text, tools=[look_up, refund], history=await ctx.history(), stream=True)


AGENTS = [survey, order, refund, desk]
