"""The agents that are measured, written as a user would write them."""

from benchmarks.workloads import STEPS, Payload, hop, parts
from reach_core import Context, agent, pipeline


async def async_hop(value: Payload) -> Payload:
    return hop(value)


first, second, third, fourth = steps = [agent(name=f"step{n}")(async_hop) for n in range(STEPS)]
chain = pipeline("chain", *steps)


@agent
async def controller(ctx: Context, value: Payload) -> Payload:
    for step in steps:
        value = await ctx.call(step, value)
    return value


@agent
async def fan_out(ctx: Context, order: tuple[Payload, int]) -> list[Payload]:
    return await ctx.gather(*(ctx.call(first, part) for part in parts(*order)))


@agent
async def in_turn(ctx: Context, order: tuple[Payload, int]) -> Payload:
    value, calls = order
    for _ in range(calls):
        value = await ctx.call(first, value)
    return value


@agent
async def ask_model(ctx: Context, question: str) -> str:
    return await ctx.complete("Repeat this.", question)


@agent
async def listener(ctx: Context) -> int:
    return await ctx.receive("go", output=int, timeout=86400)


@agent
async def same(number: int) -> int:
    return number


@agent
async def adder(ctx: Context, signals: int) -> int:
    return sum([await ctx.receive("add", output=int) for _ in range(signals)])


@agent
async def emitter(ctx: Context, events: int) -> None:
    for number in range(events):
        ctx.emit(number)


@agent
async def spawner(ctx: Context, tasks: int) -> list[str]:
    return [await ctx.spawn(same, number) for number in range(tasks)]


@agent(approval=True)
async def guarded(number: int) -> int:
    return number


AGENTS = [*steps, chain, controller, fan_out, in_turn, ask_model, listener, same]
