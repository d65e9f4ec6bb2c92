"""The client of the fault run of long work, and its audit: `python -m tests.faults.customers SEED COUNT PER_SECOND`.

Each customer submits an order, sends its signals and reads its stream into a file. After a kill all unfinished ones
start again: keys make the repeats harmless, and a reader resumes from the last event in its file.
"""

import asyncio
import json
import sys
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from random import Random

from reach_core import Conflict, Reach, State, StoreUnavailable
from reach_core.calls.signals import unread_names
from tests.faults.audit import read_ledger
from tests.faults.orders import DEADLINE, ITEMS, order

SESSIONS = 10


def events_of(folder, number):
    path = folder / f"stream-{number}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def session_of(number):
    return None if number % 2 else f"customer {number // 2 % SESSIONS}"


async def patiently(request):
    while True:
        with suppress(StoreUnavailable):
            return await request()
        await asyncio.sleep(0.1)


async def send(task, random):
    for item in range(ITEMS):
        await asyncio.sleep(random.uniform(0, 0.1))
        await task.send("item", item, key=str(item))
    await asyncio.sleep(random.uniform(0.5, 1.5) * DEADLINE)
    with suppress(Conflict):  # the deadline has won, and the task has ended
        await task.send("extra", "gift", key="extra")
        Path(f"extra-{task.id}").touch()


async def read(task, number):
    """Leaves after each event, so that every one is read by a reader that has reconnected."""
    while not (seen := events_of(Path(), number)) or seen[-1]["kind"] != "end":
        event = await anext(stream := task.stream(after=seen[-1]["id"] if seen else None))
        await stream.aclose()
        with Path(f"stream-{number}.jsonl").open("a") as file:
            file.write(json.dumps({"id": event.id, "kind": event.kind, "data": event.data}) + "\n")


async def shop(seed, count, per_second):
    client = await patiently(Reach().__aenter__)
    async with asyncio.TaskGroup() as group:
        for n in range(count):
            if [event["kind"] for event in events_of(Path(), n)[-1:]] != ["end"]:
                task = await patiently(lambda n=n: client.submit(order, n, key=str(n), session=session_of(n)))
                group.create_task(patiently(lambda task=task, n=n: send(task, Random(f"{seed} {n}"))))
                group.create_task(patiently(lambda task=task, n=n: read(task, n)))
                if not events_of(Path(), n):
                    await asyncio.sleep(1 / per_second)
    await client.__aexit__()


async def audit(client, folder, count):
    """Return the broken promises, each with its cases, and some figures."""
    problems, figures, turns, first_start = defaultdict(list), Counter(), defaultdict(list), {}
    for line in sorted(read_ledger(folder), key=lambda line: line["at"]):
        first_start.setdefault(line["number"], line["at"])
    surveys = {status.task_id: status.state for status in await client.tasks(agent="survey", limit=2 * count)}
    for number in range(count):
        task = await client.find("order", str(number))
        result, status = await task.result(0), await task.status()
        unread = await unread_names(client._runtime.connection, task.id)
        was_sent, was_taken = (folder / f"extra-{task.id}").exists(), result["extra"] is not None
        if result["items"] != list(range(ITEMS)) or unread not in ([], ["extra"]):
            problems["each signal once, in order"].append(number)
        if (was_taken and unread) or (was_sent and not was_taken and not unread):
            problems["the signal or the deadline"].append(number)
        emitted = [*(list(range(n + 1)) for n in range(ITEMS)), {"extra": result["extra"]}]
        if [event["data"] for event in events_of(folder, number)] != [
            *emitted,
            {"state": "completed", "result": result},
        ]:
            problems["each event once, in order"].append(number)
        if surveys.pop(result["survey"], None) is not State.COMPLETED:
            problems["one survey each"].append(number)
        turns[status.session].append((first_start[number], status.ended_at))
        figures["signal_won" if was_taken else "deadline_won"] += 1
        figures["taken_over"] += sum(move.code == "worker_lost" for move in (await client.call(task.id)).call.history)
    problems["one survey each"] += surveys
    del turns[None]
    overlaps = [name for name, spans in turns.items() for (_, end), (start, _) in pairwise(spans) if start < end]
    problems["a session's tasks one at a time, in order"] = overlaps
    return {promise: cases for promise, cases in problems.items() if cases}, figures


if __name__ == "__main__":
    asyncio.run(shop(*map(int, sys.argv[1:])))
