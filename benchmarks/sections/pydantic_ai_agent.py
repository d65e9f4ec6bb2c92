"""What reach-pydantic-ai adds to one model request and its tool call, against a local server that answers at once.

The server runs on a thread of the same process. Both sides run the same agent, and the durable one does so as a task.
"""

from statistics import median
from time import perf_counter

from benchmarks.probe import Figure, Figures, Probe
from benchmarks.project import project
from benchmarks.workloads import expect, payload
from reach_core import Reach
from tests.support.model_server import Call, ModelServer

_RUNS = 30
_REQUESTS = 10
"""In each run. All but the last call a tool."""


def respond(request):
    if request.turn < _REQUESTS - 1:
        return Call("echo", {"text": request.results[0] if request.results else request.user})
    return request.results[0]


async def echo(text: str) -> str:
    return text


async def ignore(ctx, events) -> None:
    async for _ in events:
        pass


async def request(system: str, scale: float) -> Figures:
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider
    from reach_pydantic_ai import durable

    with ModelServer(respond) as server, project(system, server.toml()):
        provider = OpenAIProvider(base_url=server.settings()["base_url"], api_key="unused")
        clerk = Agent(OpenAIChatModel("scripted", provider=provider), tools=[echo])
        for kind, stream in (("whole", False), ("streamed", True)):
            wrapped, bare_times, durable_times = durable(clerk, name=kind, stream=stream), [], []
            async with clerk, Reach([wrapped]) as reach:
                for _ in range(max(3, round(_RUNS * scale))):  # in turns, so that a noisy moment favours neither
                    prompt, start = "{serial} {text}".format_map(payload()), perf_counter()
                    expect((await clerk.run(prompt, event_stream_handler=ignore if stream else None)).output, prompt)
                    middle = perf_counter()
                    expect(await reach.run(wrapped, prompt), prompt)
                    bare_times.append((middle - start) / _REQUESTS)
                    durable_times.append((perf_counter() - middle) / _REQUESTS)
            yield Figure(f"{kind}: a bare request and its tool call, p50", median(bare_times), "s")
            yield Figure(f"{kind}: what durability adds", median(durable_times) - median(bare_times), "s")


PROBES = [Probe(request)]
