"""The fault run's client: `python -m tests.faults.submitter SEED COUNT PER_SECOND`, in the project's folder.

It prints each task that was accepted. After a kill it goes on from the last line in the file that takes its output.
"""

import asyncio
import sys
from contextlib import suppress
from pathlib import Path
from random import Random

from reach_core import Reach, StoreUnavailable
from tests.faults.trees import branch, grow

ACCEPTED = "accepted.txt"


def tree(seed, number):
    return grow(Random(f"{seed} {number}"), str(number))


def accepted(folder):
    """The task ids in the order of their trees."""
    return (folder / ACCEPTED).read_text().split()


async def submit(seed, count, per_second):
    at_once = max(1, per_second // 10)
    while (done := len(accepted(Path()))) < count:
        with suppress(StoreUnavailable):
            async with Reach() as client:
                for start in range(done, count, at_once):
                    numbers = range(start, min(start + at_once, count))
                    submits = (client.submit(branch, tree(seed, number), key=str(number)) for number in numbers)
                    *tasks, _ = await asyncio.gather(*submits, asyncio.sleep(0.1))
                    sys.stdout.write("".join(f"{task.id}\n" for task in tasks))
                    sys.stdout.flush()
        await asyncio.sleep(0.1)


if __name__ == "__main__":
    asyncio.run(submit(*map(int, sys.argv[1:])))
