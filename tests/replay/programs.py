"""Random agents, from the grammar of everyday asyncio.

A program is a tree of tuples. Whatever it learns (a value, an exception, which branch came first) goes into its
*memory*, a short digest, and that memory is part of the input of each later effect. So a replay that takes another turn
anywhere asks for effects that the first run did not.
"""

import asyncio
from hashlib import sha256

import anyio

EFFECTS = ["step"] * 4 + ["thread", "child", "child", "ask", "sleep", "now"]
SEQUENTIAL = ["seq", "seq", "loop", "except", "finally", "timeout"]
CONCURRENT = ["gather", "asyncio.gather", "group", "race", "as_completed", "pool", "event", "semaphore", "timer race"]


class Declined(Exception):
    """What a step raises every time. The program always catches it."""


class Blip(Exception):
    """What a step raises the first time only. Unless the program happens to catch it, the attempt fails."""


def generate(random, depth, blips):
    def inner(count):
        return [generate(random, depth - 1, blips) for _ in range(count)]

    if depth == 0 or random.random() < 0.15:
        kind = random.choice(EFFECTS)
        return ("effect", kind, "blip" if blips and kind in ("step", "thread") and random.random() < 0.15 else "")
    match kind := random.choice(SEQUENTIAL + CONCURRENT):
        case "except":
            body = ("seq", [*inner(random.randint(0, 1)), ("effect", "step", random.choice(["declined", ""]))])
            return kind, [body, *inner(1)]
        case "timeout":
            how = random.choice(["wait_for", "timeout", "anyio"])
            return kind, how, ("effect", random.choice(["step", "child", "ask"]), random.choice(["slow", ""]))
        case "loop" | "timer race":
            return kind, inner(1)
        case "finally":
            return kind, inner(2)
        case _:
            return kind, inner(random.randint(2, 3))


def nodes(program):
    yield program
    if program[0] == "timeout":
        yield program[2]
    elif program[0] != "effect":
        for child in program[1]:
            yield from nodes(child)


def has_timer_beside_branches(program):
    kinds = {node[0] for node in nodes(program)}
    return "timer race" in kinds or ("timeout" in kinds and not kinds.isdisjoint(CONCURRENT))


def remember(*things):
    return sha256(repr(things).encode()).hexdigest()[:12]


class Interpreter:
    """One run of a program. `world` carries out its effects."""

    def __init__(self, ctx, world):
        self.ctx, self.world = ctx, world

    async def run(self, node, place, memory):
        return await getattr(self, node[0].replace(" ", "_").replace(".", "_") + "_")(*node[1:], place, memory)

    def each(self, children, place, memory):
        return [self.run(child, f"{place}.{n}", memory) for n, child in enumerate(children)]

    async def mark(self, place, memory):
        return await self.effect_("step", "", place, memory)

    async def effect_(self, kind, trait, place, memory):
        return remember(memory, await self.world.ask_for(self.ctx, kind, trait, place, memory))

    async def seq_(self, children, place, memory):
        for n, child in enumerate(children):
            memory = await self.run(child, f"{place}.{n}", memory)
        return memory

    async def loop_(self, children, place, memory):
        return await self.seq_(children * 2, place, memory)

    async def except_(self, children, place, memory):
        try:
            return await self.run(children[0], f"{place}.0", memory)
        except (Declined, Blip) as error:
            return await self.run(children[1], f"{place}.1", remember(memory, type(error).__name__, error.args))

    async def finally_(self, children, place, memory):
        try:
            memory = await self.run(children[0], f"{place}.0", memory)
        finally:
            memory = await self.run(children[1], f"{place}.1", memory)
        return memory

    async def timeout_(self, how, effect, place, memory):
        # A slow effect lasts until its timeout has passed once. Any other is never near its timeout.
        seconds = 0.01 if effect[2] == "slow" and place not in self.world.timed_out else 20
        try:
            if how == "wait_for":
                return await asyncio.wait_for(self.run(effect, place, memory), seconds)
            if how == "timeout":
                async with asyncio.timeout(seconds):
                    return await self.run(effect, place, memory)
            with anyio.fail_after(seconds):
                return await self.run(effect, place, memory)
        except TimeoutError:
            self.world.timed_out.add(place)
            return remember(memory, "timed out")

    async def gather_(self, children, place, memory):
        single = self.world.single_effects(self.ctx, children, place, memory)
        return remember(await self.ctx.gather(*(single or self.each(children, place, memory))))

    async def asyncio_gather_(self, children, place, memory):
        return remember(await asyncio.gather(*self.each(children, place, memory)))

    async def group_(self, children, place, memory):
        return remember(await in_a_group(self.each(children, place, memory)))

    async def race_(self, children, place, memory):
        tasks = [asyncio.create_task(each) for each in self.each(children, place, memory)]
        done, _ = await first_of(tasks)
        return await self.mark(f"{place}.won", remember([task in done and task.result() for task in tasks]))

    async def timer_race_(self, children, place, memory):
        work, timer = map(asyncio.create_task, (*self.each(children, place, memory), asyncio.sleep(0.01)))
        done, _ = await first_of([work, timer])
        return await self.mark(f"{place}.won", remember(memory, work in done and work.result()))

    async def as_completed_(self, children, place, memory):
        tasks = [asyncio.create_task(each) for each in self.each(children, place, memory)]
        for task in tasks:
            task.add_done_callback(overlook)
        for n, next_one in enumerate(asyncio.as_completed(tasks)):
            try:
                memory = await self.mark(f"{place}.took{n}", remember(memory, await next_one))
            except BaseException:
                for task in tasks:
                    task.cancel()
                raise
        return memory

    async def pool_(self, children, place, memory):
        queue, results = asyncio.Queue(), []
        for item in enumerate(children + children[:1]):
            queue.put_nowait(item)

        async def work(memory):
            while True:
                n, child = await queue.get()
                results.append(memory := await self.run(child, f"{place}.{n}", memory))
                queue.task_done()

        async with asyncio.TaskGroup() as group:
            workers = [group.create_task(work(remember(memory, n))) for n in range(2)]
            await queue.join()
            for worker in workers:
                worker.cancel()
        return remember(results)

    async def event_(self, children, place, memory):
        event, shared = asyncio.Event(), []

        async def first(n, child):
            shared.append(await self.run(child, f"{place}.{n}", memory))
            event.set()

        async def then():
            await event.wait()
            return await self.run(children[0], f"{place}.0", remember(shared))

        return remember(await in_a_group([then(), *(first(n, child) for n, child in enumerate(children) if n)]), shared)

    async def semaphore_(self, children, place, memory):
        turn = asyncio.Semaphore(len(children) - 1)

        async def limited(n, child):
            async with turn:
                return await self.run(child, f"{place}.{n}", memory)

        return remember(await self.ctx.gather(*(limited(n, child) for n, child in enumerate(children))))


async def in_a_group(work):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(each) for each in work]
    return [task.result() for task in tasks]


async def first_of(tasks):
    try:
        return await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.add_done_callback(overlook)
            task.cancel()


def overlook(task):
    if not task.cancelled():
        task.exception()
