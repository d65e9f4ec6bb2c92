"""What reach-mcp adds to a request, in each direction, beside the SDK's own client and server over stdio."""

import json
import sys
from functools import partial
from pathlib import Path

from mcp import Client, StdioServerParameters

from benchmarks.probe import Figure, Figures, Probe
from benchmarks.project import REACH, project
from benchmarks.servers import store
from benchmarks.workloads import Job, alternate, expect, p50, payload, rate
from reach_core import Reach

SDK_ECHO = """
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("bare", log_level="WARNING")

@server.tool(annotations=ToolAnnotations(read_only_hint=True))
async def echo(text: str) -> str:
    return text

server.run()
"""
SDK_SERVER = [sys.executable, "-c", SDK_ECHO]
ECHO_APP = """
from reach_core import agent

@agent
async def echo(text: str) -> str:
    return text
"""


def client_of(command: list[str]) -> Client:
    return Client(StdioServerParameters(command=command[0], args=command[1:]))


async def through_client(client: Client) -> None:
    text = "{serial} {text}".format_map(payload())
    expect((await client.call_tool("echo", {"text": text})).structured_content, {"result": text})


async def compare(label: str, ours: Job, bare: Job) -> Figures:
    for job in (ours, bare):
        await job()
    times = await alternate(*(partial(p50, job, 0.3) for job in (ours, bare)))
    rates = [await rate(job, 0.8) for job in (ours, bare)]
    yield Figure(f"{label}, p50", times[0], "s")
    yield Figure(f"{label}: added to the bare SDK's time", times[0] - times[1], "s")
    yield Figure(f"{label}: 100 in flight", rates[0], "calls/s")
    yield Figure(f"{label}: its rate against the bare SDK's", rates[0] / rates[1], "×")


async def using(system: str, scale: float) -> Figures:
    with project(system, f"[mcp.bare]\ncommand = {json.dumps(SDK_SERVER)}"):
        async with Reach(["bare"]) as reach, client_of(SDK_SERVER) as client:

            async def as_a_task() -> None:
                text = "{serial} {text}".format_map(payload())
                expect(await reach.run("bare.echo", {"text": text}), {"result": text})

            async for figure in compare("A server's tool as a task", as_a_task, partial(through_client, client)):
                yield figure


async def serving(system: str, scale: float) -> Figures:
    with store(system) as url:
        Path("echo.py").write_text(ECHO_APP)
        Path("reach.toml").write_text(f'storage = "{url}"\napps = ["echo.py"]')
        async with client_of([str(REACH), "mcp", "--agent", "echo"]) as ours, client_of(SDK_SERVER) as bare:
            jobs = partial(through_client, ours), partial(through_client, bare)
            async for figure in compare("An agent through `reach mcp`", *jobs):
                yield figure


PROBES = [Probe(using), Probe(serving)]
