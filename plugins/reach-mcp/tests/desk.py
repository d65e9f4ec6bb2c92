"""The agents that the tests serve."""

import asyncio
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from reach_core import Context, Failure, File, agent


class Order(BaseModel):
    item: str
    count: int = 1


class Delivery(BaseModel):
    day: Literal["Monday", "Friday"]
    floor: int
    note: str | None = None


@agent
def price(order: Order) -> dict[str, int]:
    """What an order costs."""
    print("This must not reach the protocol's stream.")
    if order.count < 1:
        raise Failure("an order needs at least one item")
    return {"cents": 250 * order.count}


@agent
async def total(ctx: Context, orders: list[Order]) -> int:
    cents = 0
    for done, order in enumerate(orders, 1):
        cents += (await ctx.call(price, order))["cents"]
        ctx.emit({"progress": done, "total": len(orders), "message": order.item})
    return cents


@agent
def photo() -> list[str | File]:
    return ["The front", File(content=b"\xfb\xff\xbf", name="front.png", type="image/png")]


@agent
def label() -> dict[str, str]:
    """It has the fields of a `File`."""
    return {"content": "test", "name": "label.txt", "type": "text/plain"}


@agent
async def wait_for(ctx: Context, file: str) -> str:
    while not Path(file).exists():
        await ctx.sleep(0.05)
    return "there"


@agent
async def deliver(ctx: Context) -> str:
    delivery = await ctx.ask("When and where?", output=Delivery)
    boxes = await ctx.ask("Which boxes?", output=list[int])
    return f"{delivery.day}, floor {delivery.floor}, boxes {boxes}"


@agent(approval=True)
def refund(cents: int) -> str:
    return f"refunded {cents}"


@agent
async def complain(ctx: Context) -> list[str]:
    return await asyncio.gather(ctx.call(refund, 250), ctx.ask("What went wrong?"))


@agent(name="total.secret")
def secret() -> str:
    return "not offered"
