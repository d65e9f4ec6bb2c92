"""Celery: Redis as broker and result backend, late acknowledgement, and its default pool of a process a core."""

import asyncio
import sys
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from celery import Celery, group
from celery import chain as in_turn

from benchmarks.processes import running
from benchmarks.servers import redis
from benchmarks.workloads import IN_FLIGHT, STEPS, Payload, System, hop, parts

app = Celery("bench")
app.conf.update(task_acks_late=True, task_reject_on_worker_lost=True)
step = app.task(hop, name="step")


def chain(value: Payload) -> Payload:
    return in_turn(step.s(value), *(step.s() for _ in range(STEPS - 1)))().get(interval=0.001)


def fan_out(value: Payload, width: int) -> list[Payload]:
    return group(step.s(part) for part in parts(value, width))().get(interval=0.001)


@asynccontextmanager
async def start() -> AsyncIterator[System]:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(IN_FLIGHT))  # its client blocks
    with redis() as url:
        app.conf.update(broker_url=url, result_backend=url)
        celery = [sys.executable, "-m", "celery", "--app", __name__, "--broker", url, "--result-backend", url]
        with running(*celery, "worker", "--without-gossip", "--without-mingle", "--without-heartbeat"):
            yield System(lambda value: asyncio.to_thread(chain, value), lambda *args: asyncio.to_thread(fan_out, *args))
