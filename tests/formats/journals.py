"""Agents that wait for a person with every kind of entry in their journals. Anything that ran again says "again"."""

import asyncio
import os
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath

from pydantic import BaseModel

from reach_core import CallFailed, Context, Failure, agent
from tests.formats.agents import RECORDING, stamp


class Order(BaseModel):
    name: str
    note: str | None = None

    def charge(self) -> str:
        return stamp(f"charged {self.name}")


@dataclass
class Parcel:
    weight: int = 1


def ship(parcel: Parcel, to: str) -> str:
    return stamp(f"{parcel.weight} to {to}")


def note(ignored: str) -> str:
    return stamp("keyed")


@agent
def confirm(order: Order) -> str:
    if order.name == "nobody":
        raise Failure("no such customer")
    return stamp(f"confirmed {order.name}")


@agent
async def with_steps(ctx: Context) -> list[str]:
    word = "captured"

    def inner() -> str:
        return stamp(word.title())

    done = [
        await ctx.step(lambda: stamp(word)),
        await ctx.step(inner),
        await ctx.step(partial(ship, Parcel()), to="ann"),
    ]
    done += [await ctx.step(order.charge) for order in (Order(name="ann"), Order(name="bob"))]
    done += [await ctx.step(lambda n=n: stamp(str(n))) for n in range(2)]
    done += [await ctx.step(PurePosixPath("a/b").as_posix), await ctx.step(note, os.urandom(4).hex(), key="k")]
    done += await ctx.gather(ctx.step(stamp, "left"), ctx.step(stamp, "right"))
    return [*done, await ctx.ask("Go on?")]


@agent
async def with_children(ctx: Context) -> list[str]:
    async def branch(name: str) -> str:
        await ctx.sleep(0.01)
        [confirmed] = await ctx.gather(ctx.call(confirm, Order(name=name)), timeout=1e9)
        return confirmed

    done = list(await ctx.gather(branch("ann"), branch("bob")))
    done += await asyncio.gather(ctx.call(confirm, Order(name="cy")), ctx.call("confirm", {"name": "di"}))
    try:
        await ctx.call(confirm, Order(name="nobody"))
    except CallFailed as error:
        done.append(error.reason)
    done.append(str(len(await ctx.results(confirm))))
    return [*done, await ctx.ask("Go on?")]


@agent
async def with_answers(ctx: Context) -> list[str]:
    text = await ctx.complete("Say it.", "text")
    order = await ctx.complete("Say it.", "order", output=Order)
    await ctx.sleep(0.01 if RECORDING in os.environ else 1e6)
    return [text, order.name, await ctx.ask("Go on?")]


@agent
async def with_a_late_gather(ctx: Context) -> list[str]:
    try:
        return await ctx.gather(ctx.sleep(0.5), timeout=0.05, on_timeout="raise")
    except TimeoutError:
        return [await ctx.step(stamp, "late"), await ctx.ask("Go on?")]


@agent
async def with_a_key(ctx: Context) -> list[bool]:
    await ctx.ask("Go on?")
    return [await ctx.step(lambda: ctx.idempotency_key) == ctx.message_id]


WAITING = [with_steps, with_children, with_answers, with_a_late_gather, with_a_key]
