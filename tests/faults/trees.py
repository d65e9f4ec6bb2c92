"""The agents of the fault run. Each notes what it does in a file, which no fault of the store can touch.

A leaf and a step give a stamp that no other execution would. So if anything that was recorded ran again, or a former
owner's write got through, two stamps show for one piece of work.
"""

import asyncio
import json
import os
import secrets
import time
from functools import cache

from pydantic import BaseModel

from reach_core import Context, Failure, agent


class Node(BaseModel):
    kind: str
    path: str
    number: int
    children: list["Node"] = []


class Sum(BaseModel):
    total: int
    stamps: dict[str, str]


def grow(random, path, depth=0):
    """A tree of about five calls."""
    number = random.randrange(1000)
    if depth == 3 or random.random() < depth * 0.4:
        kinds = random.choices(["leaf", "blocking", "flaky", "failing", "relay"], [8, 3, 1, 1, 2])
        return Node(kind=kinds[0], path=path, number=number)
    children = [grow(random, f"{path}.{position}", depth + 1) for position in range(random.randint(1, 3))]
    return Node(kind=random.choice(["fan", "fan", "chain", "nap"]), path=path, number=number, children=children)


def expected_total(node):
    return -1 if node.kind == "failing" else node.number + sum(map(expected_total, node.children))


def expected_calls(node):
    return 1 + (node.kind == "relay") + sum(map(expected_calls, node.children))


@cache
def _ledger():
    return os.open(f"ledger-{os.getpid()}.jsonl", os.O_WRONLY | os.O_CREAT | os.O_APPEND)


def note(ctx, event, **more):
    line = {"event": event, "call": ctx.message_id, "attempt": ctx.attempt, "at": time.time(), "pid": os.getpid()}
    os.write(_ledger(), json.dumps(line | more).encode() + b"\n")


def stamp(ctx, path):
    note(ctx, "made", path=path, stamp=(made := secrets.token_hex(6)))
    return made


@agent
async def leaf(ctx: Context, node: Node) -> Sum:
    note(ctx, "start", works_for=node.number / 10_000 * (node.kind == "leaf"))
    await asyncio.sleep(node.number / 10_000)
    if node.kind == "failing":
        raise Failure("as planned")
    if node.kind == "flaky" and ctx.attempt == 1:
        raise ConnectionError("as planned")
    return Sum(total=node.number, stamps={node.path: stamp(ctx, node.path)})


@agent
def blocking(ctx: Context, node: Node) -> Sum:
    note(ctx, "start")
    time.sleep(node.number / 10_000)
    return Sum(total=node.number, stamps={node.path: stamp(ctx, node.path)})


@agent
async def relay(ctx: Context, node: Node):
    note(ctx, "start")
    return ctx.handoff(leaf, node)


@agent
async def branch(ctx: Context, node: Node) -> Sum:
    note(ctx, "start")

    async def own_stamp(path: str) -> str:
        return stamp(ctx, path)

    stamps = {node.path: await ctx.step(own_stamp, node.path)}
    note(ctx, "saw", stamps=stamps)
    if node.kind == "nap":
        await ctx.sleep(node.number / 2000)
    calls = (ctx.call(_agent_for(child), child) for child in node.children)
    if node.kind == "chain":
        outcomes = [(await ctx.gather(call, return_exceptions=True))[0] for call in calls]
    else:
        outcomes = await ctx.gather(*calls, return_exceptions=True)
    sums = [Sum(total=-1, stamps={}) if isinstance(each, Exception) else Sum.model_validate(each) for each in outcomes]
    stamps |= {path: made for each in sums for path, made in each.stamps.items()}
    note(ctx, "saw", stamps=stamps)
    return Sum(total=node.number + sum(each.total for each in sums), stamps=stamps)


def _agent_for(node):
    return branch if node.children else {"blocking": blocking, "relay": relay}.get(node.kind, leaf)
