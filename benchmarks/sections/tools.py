"""A tool loop against a provider that answers at once. The peers' environment imports this, and has no Agent-Reach."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from time import process_time

from benchmarks.conversation import ToolLoop, converse
from benchmarks.probe import Figure, Figures, Probe
from benchmarks.provider import provider
from benchmarks.report import Results, cell, markdown

OURS = {"sqlite": "Agent-Reach on SQLite", "redis": "Agent-Reach on Redis"}
LANGGRAPH, DELTA = "LangGraph on SQLite", "LangGraph on SQLite, delta channel"
DBOS, SDK = "Pydantic AI on DBOS", "The bare SDK"

SHORT, LONG = 10, 200
CPU = {turns: f"CPU a turn, {turns} turns" for turns in (SHORT, LONG)}
STORED = {turns: f"Stored a turn, {turns} turns" for turns in (SHORT, LONG)}
MEASURES = [*CPU.values(), *STORED.values()]

# A measure, the peers whose best it is held against, and the most that the ratio may be.
TARGETS = [
    (CPU[SHORT], [LANGGRAPH, DELTA, DBOS], 0.4),
    (CPU[LONG], [LANGGRAPH, DELTA, DBOS], 0.2),
    (STORED[SHORT], [DBOS], 1),
    (STORED[LONG], [DBOS], 1),
]


async def _measure(setup: str, start: Callable[[str], AbstractAsyncContextManager[ToolLoop]], scale: float) -> Figures:
    with provider() as model:
        async with start(model.url) as loop:
            await converse(loop, SHORT)
            for nominal, turns, repeats in [(SHORT, SHORT, max(1, round(20 * scale))), (LONG, _scaled(scale), 1)]:
                stored = loop.stored_bytes() if loop.stored_bytes else 0
                began = process_time()
                for _ in range(repeats):
                    await converse(loop, turns)
                yield Figure(f"{setup}: {CPU[nominal]}", (process_time() - began) / (turns * repeats), "s")
                if loop.stored_bytes:
                    added = loop.stored_bytes() - stored
                    yield Figure(f"{setup}: {STORED[nominal]}", added / (turns * repeats) / 1000, "kB")


def _scaled(scale: float) -> int:
    return max(SHORT, round(LONG * scale))


def ours(system: str, scale: float) -> Figures:
    from benchmarks.talking import start

    return _measure(OURS[system], partial(start, system), scale)


def langgraph(system: str, scale: float) -> Figures:
    from benchmarks.peers.langgraph_tools import start

    return _measure(LANGGRAPH, partial(start, delta=False), scale)


def langgraph_delta(system: str, scale: float) -> Figures:
    from benchmarks.peers.langgraph_tools import start

    return _measure(DELTA, partial(start, delta=True), scale)


def dbos(system: str, scale: float) -> Figures:
    from benchmarks.peers.dbos_tools import start

    return _measure(DBOS, start, scale)


def bare_sdk(system: str, scale: float) -> Figures:
    from benchmarks.peers.bare_sdk import start

    return _measure(SDK, start, scale)


def table(results: Results) -> str:
    def figure(setup: str, measure: str) -> Figure | None:
        return next(filter(None, (results.median(f"{setup}: {measure}", each) for each in results.systems)), None)

    def ratio(setup: str, measure: str, peers: list[str], limit: float) -> Figure | None:
        own, theirs = figure(setup, measure), [figure(peer, measure) for peer in peers]
        if not own or not all(theirs):
            return None
        return Figure(measure, own.value / min(peer.value for peer in theirs), "×", limit)

    setups = [*OURS.values(), LANGGRAPH, DELTA, DBOS, SDK]
    figures = [[setup, *(cell(figure(setup, measure)) for measure in MEASURES)] for setup in setups]
    targets = [
        [measure, "DBOS" if peers == [DBOS] else "The best peer", f"≤ {limit:g}×"]
        + [cell(ratio(setup, measure, peers, limit)) for setup in OURS.values()]
        for measure, peers, limit in TARGETS
    ]
    header = ["Measure", "Against", "Target", *OURS.values()]
    return f"{markdown(['System', *MEASURES], figures)}\n\n{markdown(header, targets)}"


PROBES = [
    Probe(ours),
    Probe(langgraph, ["langgraph"]),
    Probe(langgraph_delta, ["langgraph"]),
    Probe(dbos, ["dbos"]),
    Probe(bare_sdk, ["sqlite"]),  # it has no store, but so it runs in our environment, with the SDK that we use
]
