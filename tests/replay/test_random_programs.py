"""Random programs, cut off at random points, end as one uninterrupted run could have.

The last run of a program goes from its top to its end, so it is one possible run. It remains to check that the world
agrees with it: that every effect which happened is one that this run asked for, that it got each effect's own result,
and that nothing recorded happened twice.
"""

import asyncio
import os
import time
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import count
from random import Random

import pytest

from reach_core import Code, Conflict, Context, State, agent
from reach_core.protocol import keys
from reach_core.protocol.journal import read_entries
from reach_core.run.order import Order
from reach_core.storage import Put
from reach_core.testing import Sandbox
from tests.faults.sizes import size
from tests.replay.programs import Blip, Declined, Interpreter, generate, has_timer_beside_branches

FIRST_SEED = int(os.environ.get("FAULT_SEED", 1)) * 1_000_000
AT_ONCE = 15
PER_ROUND = 250
WORLDS = {}
STAMPS = count()


class World:
    """One program, and all that happens outside it. Each time an effect is carried out, it gives a new stamp."""

    def __init__(self, seed, *, changes):
        self.seed, self.random, self.changes = seed, Random(seed), changes
        self.has_blips = not changes and seed % 3 == 0
        self.program = generate(self.random, self.random.choice([1, 2, 2, 3]), self.has_blips)
        self.cut_points = {self.random.randrange(1, 25) for _ in range(4)}
        self.begun, self.stamps = [], defaultdict(list)
        self.asked, self.received, self.timed_out, self.blipped = set(), {}, set(), set()
        self.recorded, self.renamed, self.begun_before_change = set(), None, None
        self.cuts, self.events, self.reach, self.task_id = 0, 0, None, None

    # The program's side.

    def request(self, place, memory):
        self.asked.add(effect := f"{place}{'!' if place == self.renamed else ''} {memory}")
        return effect

    def start(self, ctx, kind, trait, effect):
        if kind == "child":
            return ctx.call(child, (self.seed, effect, trait))
        if kind == "ask":
            return ctx.ask(f"{self.seed}|{effect}|{trait}")
        return ctx.step(in_a_thread if kind == "thread" else on_the_loop, self.seed, effect, trait)

    async def ask_for(self, ctx, kind, trait, place, memory):
        self.moment()
        if kind in ("sleep", "now"):
            return await (ctx.sleep(self.random.random() / 200) if kind == "sleep" else ctx.now())
        effect = self.request(place, memory)
        self.received[effect] = await self.start(ctx, kind, trait, effect)
        self.moment()
        return self.received[effect]

    def single_effects(self, ctx, children, place, memory):
        """For a plain gather, whose branches are effects and nothing else."""
        if any(each[0] != "effect" or each[1] in ("sleep", "now") for each in children):
            return None
        return [self.start(ctx, *each[1:], self.request(f"{place}.{n}", memory)) for n, each in enumerate(children)]

    # The outside.

    async def take_time(self, effect, trait):
        while trait == "slow" and effect.split()[0].rstrip("!") not in self.timed_out:
            await asyncio.sleep(0.005)
        await asyncio.sleep(self.random.choice([0, 0, 0.001, 0.004, 0.015]))

    def finish(self, effect, trait):
        if trait == "declined":
            raise Declined(next(STAMPS))
        if trait == "blip" and (place := effect.split()[0]) not in self.blipped:
            self.blipped.add(place)
            raise Blip(next(STAMPS))
        self.stamps[effect].append(stamp := f"stamp {self.seed} {next(STAMPS)}")
        return stamp

    def moment(self):
        """Something has happened. At some such moments the call is cut off, a few turns of the loop later."""
        self.events += 1
        if self.events in self.cut_points:
            self.cut_in(self.random.choice([0, 1, 2, 5, 20]))

    def cut_in(self, turns):
        asyncio.get_running_loop().call_soon(*((self.cut_in, turns - 1) if turns else (self.cut,)))

    def cut(self):
        if not (run := self.reach._worker and self.reach._worker.runs.get(keys.call(self.task_id))):
            return
        self.cuts += 1
        if self.random.random() < 0.3:
            run.hand_back()
        else:
            self.reach._store.kill(run.key, run.token)
            run.drop()

    def begin_run(self, ctx):
        self.task_id, self.asked, self.received = ctx.task_id, set(), {}
        done = [effect for effect, stamps in self.stamps.items() if self.recorded.intersection(stamps)]
        if self.changes and done and not self.renamed:
            self.renamed, self.begun_before_change = self.random.choice(sorted(done)).split()[0], set(self.begun)
            self.cut_points.clear()

    # The checks.

    def problems(self, call):
        for effect, stamps in self.stamps.items():
            if self.recorded.intersection(stamps[:-1]):
                yield f"{effect} ran again after it was recorded"
        code = call.history[-1].code
        if self.renamed:
            if code != Code.REPLAY:
                yield f"a changed program ended as {call.state} {code}"
            if new := [effect for effect in set(self.begun) - self.begun_before_change if "!" in effect]:
                yield f"a changed program ran {new}"
        elif call.state is State.COMPLETED:
            # A failed attempt lets go of whatever had not succeeded. A crash lets go of nothing.
            happened = [e for e, stamps in self.stamps.items() if self.recorded.intersection(stamps)]
            for effect in set(happened if self.blipped else self.begun) - self.asked:
                yield f"{effect} happened, and the last run did not ask for it"
            for effect, stamp in self.received.items():
                if stamp != self.stamps[effect][-1]:
                    yield f"{effect} got {stamp}, not its own result"
        elif not (code == Code.UNDONE and self.blipped) and not (
            code == Code.REPLAY and has_timer_beside_branches(self.program)
        ):
            yield f"it ended as {call.state} {code}: {call.history[-1].reason}"


async def on_the_loop(seed: int, effect: str, trait: str) -> str:
    world = WORLDS[seed]
    world.begun.append(effect)
    world.moment()
    await world.take_time(effect, trait)
    return world.finish(effect, trait)


def in_a_thread(seed: int, effect: str, trait: str) -> str:
    world = WORLDS[seed]
    world.begun.append(effect)
    stamp = world.finish(effect, trait)
    time.sleep(0.002)
    return stamp


@agent
async def child(order: tuple[int, str, str]) -> str:
    seed, effect, trait = order
    WORLDS[seed].begun.append(effect)
    await WORLDS[seed].take_time(effect, trait)
    WORLDS[seed].recorded.add(stamp := WORLDS[seed].finish(effect, trait))
    return stamp


@agent(backoff=0, retries=50)
async def program(ctx: Context, seed: int) -> str:
    world = WORLDS[seed]
    world.begin_run(ctx)
    return await Interpreter(ctx, world).run(world.program, "p", "")


async def answer_questions(reach):
    while True:
        for item in await reach.review.list(reason=Code.QUESTION):
            if item.code != Code.QUESTION:
                continue
            seed, effect, trait = item.reason.split("|")
            world, stamp = WORLDS[int(seed)], f"stamp {seed} {next(STAMPS)}"
            if trait != "slow" or effect.split()[0].rstrip("!") in world.timed_out:
                with suppress(Conflict):  # it has just been withdrawn
                    world.stamps[effect].append(stamp)
                    world.begun.append(effect)
                    await reach.review.complete(item.message_id, stamp)
                    world.recorded.add(stamp)
        await asyncio.sleep(0.005)


def note_what_is_recorded(store):
    exchange = store.exchange

    async def noting(batch):
        reply = await exchange(batch)
        applied = [change for position, change in enumerate(batch.changes) if position not in reply.refused]
        puts = [each for change in applied for each in change.operations if isinstance(each, Put)]
        for entry in [entry for put in puts if put.key.startswith("journal:") for entry in read_entries(put.fields)]:
            if entry.value and entry.value.startswith('"stamp'):
                WORLDS[int(entry.value.split()[1])].recorded.add(entry.value.strip('"'))
        return reply

    store.exchange = noting


async def play(seeds, *, changes=False):
    """Returns how the programs ended, and the problems found."""
    endings, problems, seeds = Counter(), [], iter(seeds)

    async def play_each(reach):
        for seed in seeds:
            world = WORLDS[seed] = World(seed, changes=changes)
            world.reach, task = reach, await reach.submit(program, seed)
            async with asyncio.timeout(60):
                while (call := (await reach.call(task.id)).call).state not in ("completed", "failed", "manual_review"):
                    await asyncio.sleep(0.02)
            await task.cancel()
            problems.extend(f"seed {seed}: {problem}" for problem in world.problems(call))
            endings.update({call.history[-1].code or call.state.value: 1, "cuts": world.cuts})
            endings.update({"failed attempts": bool(world.blipped), "changed": bool(world.renamed)})

    # The programs share one loop, so on a busy machine each takes seconds. Some changed ones wait out the timeout.
    options = {"program": {"timeout": 10 if changes else 40}}
    async with Sandbox(program, child, skip_waits=False, log_level="error", agents=options) as reach:
        note_what_is_recorded(reach._store)
        answering = asyncio.create_task(answer_questions(reach))
        try:
            await asyncio.gather(*(play_each(reach) for _ in range(AT_ONCE)))
        finally:
            answering.cancel()
            await asyncio.wait([answering])
    return endings, problems


async def play_in_rounds(seeds, **options):
    """Each round gets a new sandbox, so that the polling above does not slow down as tasks pile up."""
    endings, problems = Counter(), []
    for first in range(0, len(seeds), PER_ROUND):
        ended, found = await play(seeds[first : first + PER_ROUND], **options)
        endings.update(ended)
        problems += found
    return endings, problems


@pytest.fixture(autouse=True)
def _no_suspects(monkeypatch):
    """These crashes are nobody's fault, so a call that has seen two need not start alone."""
    monkeypatch.setattr("reach_core.worker.worker.ALONE_AFTER", 100)


def seeds(short, full):
    return range(FIRST_SEED, FIRST_SEED + size(short=short, full=full))


@pytest.mark.timeout(size(short=120, full=3600))
async def test_a_program_that_is_cut_off_ends_as_an_uninterrupted_run_could():
    endings, problems = await play_in_rounds(seeds(150, 10_000))
    print(dict(endings))
    assert not problems, "\n".join(problems)
    assert endings["cuts"] > endings["completed"] > 5 * (endings[Code.UNDONE] + endings[Code.REPLAY])


@pytest.mark.timeout(size(short=120, full=3600))
async def test_a_changed_program_runs_nothing_new_before_a_person_is_asked():
    endings, problems = await play_in_rounds(seeds(40, 1000), changes=True)
    print(dict(endings))
    assert problems == []
    assert endings["changed"] > 10


async def test_the_check_fails_when_the_recorded_order_is_ignored(monkeypatch):
    monkeypatch.setattr(Order, "load", lambda *arguments: None)
    for first in range(FIRST_SEED, FIRST_SEED + 300, 20):
        _, problems = await play(range(first, first + 20))
        if any("the last run did not ask for it" in problem for problem in problems):
            return
    pytest.fail("no program ran a wrong effect")
