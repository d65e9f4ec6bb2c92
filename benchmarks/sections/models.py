"""`ctx.complete` beside each provider's SDK, against a local server that answers at once.

The server runs on a thread of the same process, so its time is in both figures.
"""

from collections.abc import Awaitable, Callable
from functools import partial

from benchmarks import agents
from benchmarks.probe import Figure, Figures, Probe
from benchmarks.project import project, served
from benchmarks.workloads import alternate, expect, p50, payload, rate
from tests.support.model_server import ModelServer

Ask = Callable[[str], Awaitable[str]]


def openai_sdk(url: str) -> Ask:
    from openai import AsyncOpenAI

    client = AsyncOpenAI(base_url=url, api_key="unused")

    async def ask(question: str) -> str:
        messages = [{"role": "system", "content": "Repeat this."}, {"role": "user", "content": question}]
        return (await client.chat.completions.create(model="scripted", messages=messages)).choices[0].message.content

    return ask


def anthropic_sdk(url: str) -> Ask:
    from anthropic import AsyncAnthropic

    client = AsyncAnthropic(base_url=url, api_key="unused")

    async def ask(question: str) -> str:
        messages = [{"role": "user", "content": question}]
        reply = await client.messages.create(
            model="scripted", max_tokens=8192, system="Repeat this.", messages=messages
        )
        return reply.content[0].text

    return ask


async def repeat(ask: Ask) -> None:
    question = "{serial} {text}".format_map(payload())
    expect(await ask(question), question)


async def complete(system: str, scale: float) -> Figures:
    for adapter, sdk in [("openai", openai_sdk), ("anthropic", anthropic_sdk)]:
        with ModelServer(lambda request: request.user) as model, project(system, model.toml(adapter)):
            async with served(system) as reach:
                asks = partial(reach.run, agents.ask_model), sdk(model.settings(adapter)["base_url"])
                jobs = [partial(repeat, ask) for ask in asks]
                for job in jobs:
                    await job()
                times = await alternate(*(partial(p50, job, 0.15) for job in jobs))
                rates = [await rate(job, 0.8) for job in jobs]
        yield Figure(f"{adapter}: a task with one `ctx.complete`, p50", times[0], "s")
        yield Figure(f"{adapter}: its time against the bare SDK's", times[0] / times[1], "×")
        yield Figure(f"{adapter}: 100 in flight", rates[0], "calls/s")
        yield Figure(f"{adapter}: its rate against the bare SDK's", rates[0] / rates[1], "×")


PROBES = [Probe(complete)]
