"""Pydantic AI's tool loop in a DBOS workflow. Each request and each tool is a step, checkpointed in PostgreSQL."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import psycopg
from dbos import DBOS
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.conversation import INSTRUCTIONS, MOST_TURNS, ToolLoop, look_up
from benchmarks.peers.postgres import postgres


def stored_bytes(url: str) -> int:
    """The size of all values in DBOS's tables."""
    columns = "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'dbos'"
    with psycopg.connect(url) as database:
        return sum(
            database.execute(f'SELECT sum(pg_column_size("{column}")) FROM dbos."{table}"').fetchone()[0] or 0
            for table, column in database.execute(columns).fetchall()
        )


@asynccontextmanager
async def start(model_url: str) -> AsyncIterator[ToolLoop]:
    with postgres() as url:
        DBOS(config={"name": "bench", "system_database_url": url, "enable_otlp": False, "log_level": "WARNING"})
        agent = Agent(
            OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=model_url, api_key="unused")),
            name="reader",
            instructions=INSTRUCTIONS,
            tools=[DBOS.step()(look_up)],
            capabilities=[DBOSDurability()],
        )

        @DBOS.workflow()
        async def ask(text: str) -> str:
            return (await agent.run(text, usage_limits=UsageLimits(request_limit=MOST_TURNS))).output

        DBOS.launch()
        try:
            yield ToolLoop(ask, partial(stored_bytes, url))
        finally:
            DBOS.destroy()
