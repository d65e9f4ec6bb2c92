"""How long a token takes from the provider, through a `reach worker` and the store, to a reader in a third process."""

import asyncio
from statistics import median, quantiles
from time import monotonic

from benchmarks.probe import Figure, Figures, Probe
from benchmarks.processes import cpu_seconds, running
from benchmarks.project import REACH
from benchmarks.provider import TOKEN, TOKENS, provider
from benchmarks.talking import project, speaker
from benchmarks.workloads import IN_FLIGHT, expect
from reach_core import Reach


async def _listen(reach: Reach, prompt: str) -> list[float]:
    """When each token of a new task arrived."""
    task, text, arrivals = await reach.submit(speaker, prompt), "", []
    async for event in task.stream():
        if event.kind == "text":
            text += event.data
            arrivals += [monotonic()] * event.data.count(TOKEN)
    expect(text, TOKEN * TOKENS)
    return arrivals


async def tokens(system: str, scale: float) -> Figures:
    prompts = [f"stream {number}" for number in range(max(2, round(IN_FLIGHT * scale)))]
    with provider() as model, project(system, model.url), running(REACH, "worker") as worker:
        async with Reach() as reach:
            await _listen(reach, "warm-up")
            began = cpu_seconds(worker.pid)
            arrivals = await asyncio.gather(*(_listen(reach, prompt) for prompt in prompts))
            cpu = cpu_seconds(worker.pid) - began
        sent = model.finish()
    streams = [sent[prompt] for prompt in prompts]
    delays = [
        [arrived - left for left, arrived in zip(stream, arrived_at, strict=True)]
        for stream, arrived_at in zip(streams, arrivals, strict=True)
    ]
    every_delay = [delay for stream in delays for delay in stream]
    last_start = max(stream[0] for stream in streams)
    yield Figure("Streams at once", sum(stream[-1] >= last_start for stream in streams), "")
    yield Figure("The first token's delay, p50", median(stream[0] for stream in delays), "s", 0.025)
    yield Figure("Any token's delay, p50", median(every_delay), "s")
    yield Figure("Any token's delay, p95", quantiles(every_delay, n=20)[-1], "s", 0.1)
    yield Figure("The worker's CPU a token", cpu / len(every_delay), "s")


PROBES = [Probe(tokens)]
