"""The same three workloads on every system. The peers' environment imports this, and has no Agent-Reach."""

from contextlib import AbstractAsyncContextManager
from importlib import import_module

from benchmarks.peers import PEERS
from benchmarks.probe import Figure, Figures, Probe
from benchmarks.report import Results, amount, cell, markdown, verdict
from benchmarks.workloads import STEPS, System, elapsed, p50, rate, run_chain, run_fan_out

OURS = {
    "sqlite": "Agent-Reach on SQLite",
    "redis": "Agent-Reach on Redis",
    "redis-worker": "Agent-Reach on Redis, with `reach worker`",
}
SYSTEMS = [*OURS, *PEERS]

CHAIN = "Chain, 100 in flight"
CONTROLLER = "Controller, 100 in flight"
LATENCY = "Chain alone, p50"
FAN_OUT = "Fan-out of 1,000"

# Our figure, the peers' figure that it is held against, and the bound on their ratio.
TARGETS = [
    (CHAIN, CHAIN, "≥", 3),
    (CONTROLLER, CHAIN, "≥", 2),
    (LATENCY, LATENCY, "≤", 0.5),
    (FAN_OUT, FAN_OUT, "≤", 0.5),
]


def start(name: str) -> AbstractAsyncContextManager[System]:
    if name in PEERS:
        return import_module(f"benchmarks.peers.{name}").start()
    return import_module("benchmarks.project").start(name)


async def throughput(name: str, scale: float) -> Figures:
    async with start(name) as system:
        await run_chain(system.chain)
        yield Figure(CHAIN, STEPS * await rate(lambda: run_chain(system.chain)), "steps/s")


async def controller(name: str, scale: float) -> Figures:
    async with start(name) as system:
        await run_chain(system.controller)
        yield Figure(CONTROLLER, STEPS * await rate(lambda: run_chain(system.controller)), "steps/s")


async def latency(name: str, scale: float) -> Figures:
    async with start(name) as system:
        await run_chain(system.chain)
        yield Figure(LATENCY, await p50(lambda: run_chain(system.chain)), "s")


async def fan_out(name: str, scale: float) -> Figures:
    async with start(name) as system:
        await run_fan_out(system.fan_out, 200)
        yield Figure(FAN_OUT, await elapsed(lambda: run_fan_out(system.fan_out, 1000)), "s")


PROBES = [
    Probe(throughput, SYSTEMS, rounds=3),
    Probe(controller, [*OURS], rounds=3),
    Probe(latency, SYSTEMS, rounds=3),
    Probe(fan_out, SYSTEMS, rounds=3),
]


def table(results: Results) -> str:
    labels = [label for label, *_ in TARGETS]
    figures = [
        [
            OURS.get(name) or PEERS[name].setup,
            "separate" if _separate(name) else "one",
            *(cell(results.median(label, name)) for label in labels),
        ]
        for name in results.systems
    ]
    ours = [name for name in results.systems if name in OURS]
    ratios = [
        [label, f"{sign} {bound}×", *(_ratio(results, name, label, against, sign, bound) for name in ours)]
        for label, against, sign, bound in TARGETS
    ]
    tables = [markdown(["System", "Processes", *labels], figures)]
    if 0 < len(ours) < len(results.systems):
        tables.append(markdown(["Ratio to the best durable peer", "Target", *ours], ratios))
    return "\n\n".join(tables)


def _separate(name: str) -> bool:
    return PEERS[name].separate if name in PEERS else name == "redis-worker"


def _ratio(results: Results, name: str, label: str, against: str, sign: str, bound: float) -> str:
    """With a separate worker, we are held against only the peers that have one too."""
    rivals = [rival for rival, peer in PEERS.items() if peer.durable and (peer.separate or not _separate(name))]
    theirs = [(figure.value, rival) for rival in rivals if (figure := results.median(against, rival))]
    ours = results.median(label, name)
    if not ours or not theirs:
        return "–"
    best, rival = max(theirs) if sign == "≥" else min(theirs)
    ratio = ours.value / best
    return f"{amount(ratio, '×')} {rival}: {verdict(ratio >= bound if sign == '≥' else ratio <= bound)}"
