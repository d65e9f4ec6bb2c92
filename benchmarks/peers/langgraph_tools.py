"""LangGraph's tool loop: a model node and a `ToolNode`, with a SQLite checkpoint written before each next step."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any, TypedDict
from uuid import uuid4

from langchain_openai import ChatOpenAI
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import _messages_delta_reducer
from langgraph.prebuilt import ToolNode, tools_condition

from benchmarks.conversation import INSTRUCTIONS, MOST_TURNS, ToolLoop, look_up
from benchmarks.sqlite_size import sqlite_bytes


class DeltaState(TypedDict):
    """Its checkpoints hold only the new messages, where those of `MessagesState` hold them all."""

    messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]


@asynccontextmanager
async def start(model_url: str, *, delta: bool) -> AsyncIterator[ToolLoop]:
    model = ChatOpenAI(model="scripted", base_url=model_url, api_key="unused").bind_tools([look_up])

    async def reply(state: Any) -> dict[str, Any]:
        return {"messages": [await model.ainvoke(state["messages"])]}

    async def ask(text: str) -> str:
        config = {"configurable": {"thread_id": uuid4().hex}, "recursion_limit": 2 * MOST_TURNS}
        state = await graph.ainvoke({"messages": [("system", INSTRUCTIONS), ("user", text)]}, config, durability="sync")
        return state["messages"][-1].content

    builder = StateGraph(DeltaState if delta else MessagesState).add_node(reply).add_node(ToolNode([look_up]))
    builder.add_edge(START, "reply").add_conditional_edges("reply", tools_condition).add_edge("tools", "reply")
    async with AsyncSqliteSaver.from_conn_string("checkpoints.db") as saver:
        graph = builder.compile(saver)
        yield ToolLoop(ask, partial(sqlite_bytes, "checkpoints.db"))
