"""LangGraph: async nodes, a thread a task, and a SQLite checkpoint written before each next step."""

import operator
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, TypedDict
from uuid import uuid4

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from benchmarks.workloads import STEPS, Payload, System, hop, parts


class Chained(TypedDict):
    value: Payload


class Spread(Chained):
    width: int
    results: Annotated[list[Payload], operator.add]


async def step(state: Chained) -> Chained:
    return {"value": hop(state["value"])}


async def branch(state: Chained) -> dict[str, list[Payload]]:
    return {"results": [hop(state["value"])]}


async def spread(state: Spread) -> list[Send]:
    return [Send("branch", {"value": part}) for part in parts(state["value"], state["width"])]


async def invoke(graph: Any, key: str, **state: object) -> Any:
    return (await graph.ainvoke(state, {"configurable": {"thread_id": uuid4().hex}}, durability="sync"))[key]


@asynccontextmanager
async def start() -> AsyncIterator[System]:
    line = StateGraph(Chained).add_sequence([(f"step{n}", step) for n in range(STEPS)]).add_edge(START, "step0")
    fan = StateGraph(Spread).add_node(branch).add_conditional_edges(START, spread)
    async with AsyncSqliteSaver.from_conn_string("checkpoints.db") as saver:
        chain, fan_out = line.compile(saver), fan.compile(saver)
        yield System(
            lambda value: invoke(chain, "value", value=value),
            lambda value, width: invoke(fan_out, "results", value=value, width=width),
        )
