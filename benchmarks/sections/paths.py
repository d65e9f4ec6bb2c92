"""The other ways in which users call agents, small and large. These have no targets: look for what stands out."""

import json
from functools import partial
from pathlib import Path

from benchmarks import agents
from benchmarks.console import console
from benchmarks.probe import Figure, Figures, Probe
from benchmarks.processes import output
from benchmarks.project import REACH, project, served, worker
from benchmarks.workloads import STEPS, Job, Payload, elapsed, expect, hop, p50, payload, rate, run_chain
from reach_core import Context, Reach, agent, pipeline

GATEWAY = """
[gateway.old_function]
function = "benchmarks.workloads:hop"
[gateway.old_command]
command = ["cat"]
output = "json"
"""


async def alone_and_loaded(label: str, job: Job, *, steps: int = 1, in_flight: int = 100) -> list[Figure]:
    await job()
    return [
        Figure(f"{label}, p50", await p50(job, 0.3), "s"),
        Figure(f"{label}, {in_flight} in flight", steps * await rate(job, 0.6, in_flight=in_flight), "steps/s"),
    ]


async def large_payloads(system: str, scale: float) -> Figures:
    rows = [{"id": n, "title": f"Ticket {n}", "tags": ["a", "b"], "score": n / 8} for n in range(15_000)]
    with project(system):
        async with served(system) as reach:
            chain = partial(reach.run, agents.chain)
            yield Figure("Chain with 1 MB of text", await p50(partial(run_chain, chain, size=10**6), 0.4), "s")
            yield Figure("Chain with 10 MB of text", await p50(partial(run_chain, chain, size=10**7), 0.4), "s")

            async def records() -> None:
                expect(await chain({"hops": 0, "rows": rows}), {"hops": STEPS, "rows": rows})

            yield Figure("Chain with 1 MB of small records", await p50(records, 0.4), "s")


async def functions(system: str, scale: float) -> Figures:
    @agent
    async def stepper(ctx: Context, value: Payload) -> Payload:
        for _ in range(STEPS):
            value = await ctx.step(agents.async_hop, value)
        return value

    plain = [agent(name=f"plain{n}")(hop) for n in range(STEPS)]
    chains = {"Chain of plain functions": pipeline("plain", *plain), "Four `ctx.step`s": stepper}
    with project(system):
        async with Reach(agents=[*plain, *chains.values()]) as reach:
            for label, chain in chains.items():
                for figure in await alone_and_loaded(label, partial(run_chain, partial(reach.run, chain)), steps=STEPS):
                    yield figure


async def gateway(system: str, scale: float) -> Figures:
    with project(system, GATEWAY):
        async with worker() as (reach, _):
            for kind, hops in [("function", 1), ("command", 0)]:
                call = partial(run_chain, partial(reach.run, f"old_{kind}"), steps=hops)
                for figure in await alone_and_loaded(f"Gateway {kind} in a worker", call):
                    yield figure
                yield Figure(f"Gateway {kind} with 1 MB", await p50(partial(call, size=10**6), 0.3), "s")
    yield Figure("The same command without the gateway", await p50(partial(output, "cat"), 0.2), "s")


async def command_line(system: str, scale: float) -> Figures:
    async def one(value: Payload) -> Payload:
        Path("input.json").write_text(json.dumps(value))
        return json.loads(await output(REACH, "run", "chain", "--file", "input.json", "--json"))

    async def each(command: str, lines: int) -> None:
        values = [payload() for _ in range(lines)]
        Path("inputs.jsonl").write_text("".join(json.dumps(value) + "\n" for value in values))
        printed = (await output(REACH, command, "chain", "--each", "inputs.jsonl")).splitlines()
        if command == "run":
            expect([json.loads(line) for line in printed], [{**value, "hops": STEPS} for value in values])
        else:
            expect(len(set(printed)), lines)

    with project(system):
        await run_chain(one)
        yield Figure("`reach run` of a chain", await elapsed(partial(run_chain, one)), "s")
        yield Figure("`reach run` of a chain with 1 MB", await elapsed(partial(run_chain, one, size=10**6)), "s")
        for command in ("run", "submit"):
            for lines in (10, round(5000 * scale)):
                seconds = await elapsed(partial(each, command, lines))
                yield Figure(f"`reach {command} --each`, {lines:,} chains", seconds, "s")


async def http_api(system: str, scale: float) -> Figures:
    async def chain(value: Payload) -> Payload:
        task = (await http.post("/api/tasks", json={"agent": "chain", "payload": value})).raise_for_status().json()
        reply = await http.get(f"/api/tasks/{task['task_id']}/result", params={"wait": 30})
        return reply.raise_for_status().json()["result"]

    with project(system):
        async with worker(), console() as http:
            label = "Chain through the HTTP API"
            for figure in await alone_and_loaded(label, partial(run_chain, chain), steps=STEPS, in_flight=10):
                yield figure
            yield Figure(f"{label} with 1 MB", await p50(partial(run_chain, chain, size=10**6), 0.3), "s")


PROBES = [Probe(large_payloads), Probe(functions), Probe(gateway), Probe(command_line), Probe(http_api)]
