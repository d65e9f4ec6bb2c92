"""taskiq: a Redis Streams broker, a Redis result backend, and `taskiq worker` with its default two processes.

It has no chain of its own, so each task sends the next. Its client finds results by polling, five times a second
by default, which would be all that we measured: here it polls every millisecond when idle and less often under load.
"""

import asyncio
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from uuid import uuid4

from taskiq import AsyncBroker, AsyncTaskiqTask
from taskiq_redis import RedisAsyncResultBackend, RedisStreamBroker

from benchmarks.processes import running
from benchmarks.servers import redis
from benchmarks.workloads import STEPS, Payload, System, hop, parts


def make_broker() -> AsyncBroker:
    url = os.environ["BENCH_REDIS"]
    broker = RedisStreamBroker(url).with_result_backend(RedisAsyncResultBackend(url))

    @broker.task("step")
    async def step(value: Payload, left: int = 0, result_id: str = "") -> Payload:
        value = hop(value)
        if left:
            await step.kicker().with_task_id(result_id if left == 1 else uuid4().hex).kiq(value, left - 1, result_id)
        return value

    return broker


@asynccontextmanager
async def start() -> AsyncIterator[System]:
    waiting = 0

    async def result(task: AsyncTaskiqTask[Payload]) -> Any:
        return (await task.wait_result(check_interval=0.001 * max(1, waiting / 2))).raise_for_error().return_value

    async def chain(value: Payload) -> Any:
        nonlocal waiting
        waiting += 1
        last = AsyncTaskiqTask(uuid4().hex, broker.result_backend)
        await step.kiq(value, STEPS - 1, last.task_id)
        value = await result(last)
        waiting -= 1
        return value

    async def fan_out(value: Payload, width: int) -> list[Payload]:
        async def share(values: list[Payload]) -> list[Payload]:
            return [await result(task) for task in [await step.kiq(part) for part in values]]

        # Ten senders are quicker than one, and than a connection for each call.
        values, size = parts(value, width), max(1, width // 10)
        shares = await asyncio.gather(*(share(values[first : first + size]) for first in range(0, width, size)))
        return [answer for answers in shares for answer in answers]

    with redis() as os.environ["BENCH_REDIS"]:
        broker = make_broker()
        step = broker.find_task("step")
        await broker.startup()
        with running(sys.executable, "-m", "taskiq", "worker", f"{__name__}:make_broker", "--log-level", "WARNING"):
            yield System(chain, fan_out)
        await broker.shutdown()
