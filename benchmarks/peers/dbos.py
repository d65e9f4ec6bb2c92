"""DBOS: async workflows called directly, whose steps are checkpointed in PostgreSQL.

Steps are its cheapest durable unit. Child workflows and queues would cost it more.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from dbos import DBOS

from benchmarks.peers.postgres import postgres
from benchmarks.workloads import STEPS, Payload, System, hop, parts


@DBOS.step()
async def step(value: Payload) -> Payload:
    return hop(value)


@DBOS.workflow()
async def chain(value: Payload) -> Payload:
    for _ in range(STEPS):
        value = await step(value)
    return value


@DBOS.workflow()
async def fan_out(value: Payload, width: int) -> list[Payload]:
    return await asyncio.gather(*map(step, parts(value, width)))


@asynccontextmanager
async def start() -> AsyncIterator[System]:
    with postgres() as url:
        DBOS(config={"name": "bench", "system_database_url": url, "enable_otlp": False, "log_level": "WARNING"})
        DBOS.launch()
        try:
            yield System(chain, fan_out)
        finally:
            DBOS.destroy()
