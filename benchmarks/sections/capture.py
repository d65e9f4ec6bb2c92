"""What reach-capture adds to one request, against a local server that answers at once.

The server runs on a thread of the same process. Both sides of each pair use the same SDK client in the same place.
"""

import json
import sys
from collections.abc import Callable
from contextvars import Context
from statistics import median
from time import perf_counter

from benchmarks.probe import Figure, Figures, Probe
from benchmarks.project import project
from benchmarks.workloads import expect, payload
from reach_core import Reach, agent
from tests.support.model_server import ModelServer

_REQUESTS = 300
_KINDS = {"whole": False, "streamed": True}


def asker(streamed: bool, url: str | None = None) -> Callable[[], None]:
    """Without `url`, the client goes where the SDK's variables say."""
    from openai import OpenAI

    client = OpenAI(base_url=url, api_key="unused" if url else None)

    def ask() -> None:
        question = "{serial} {text}".format_map(payload())
        messages = [{"role": "user", "content": question}]
        reply = client.chat.completions.create(model="scripted", messages=messages, stream=streamed)
        if streamed:
            expect("".join(event.choices[0].delta.content or "" for event in reply), question)
        else:
            expect(reply.choices[0].message.content, question)

    return ask


def medians(requests: int, *jobs: Callable[[], None]) -> list[float]:
    """The median time of each job, taken in turns so that a noisy moment does not favour one."""

    def timed(job: Callable[[], None]) -> float:
        start = perf_counter()
        job()
        return perf_counter() - start

    rows = [[timed(job) for job in jobs] for _ in range(requests)]
    return [median(column) for column in zip(*rows, strict=True)]


def in_process(url: str, requests: int) -> dict[str, list[float]]:
    def pair(streamed: bool) -> list[float]:
        ask = asker(streamed, url)
        return medians(requests, lambda: Context().run(ask), ask)  # in an empty context it is outside the call

    return {kind: pair(streamed) for kind, streamed in _KINDS.items()}


def as_command(url: str, requests: int) -> dict[str, list[float]]:
    return {kind: medians(requests, asker(streamed, url), asker(streamed)) for kind, streamed in _KINDS.items()}


async def request(system: str, scale: float) -> Figures:
    from reach_gateway import wrap

    requests = max(5, round(_REQUESTS * scale))
    with ModelServer(lambda request: request.user) as model, project(system, model.toml()):
        url = model.settings()["base_url"]

        def script() -> dict[str, list[float]]:
            return in_process(url, requests)

        command = [sys.executable, "-m", __name__, url, str(requests)]
        agents = {
            "in process": agent(name="uncapped")(script),
            "in process, under a cap": agent(name="capped", max_tokens_per_task=10**9)(script),
            "through the endpoint": wrap(command, name="command", model="default", output="json"),
        }
        async with Reach(agents.values()) as reach:
            for place, each in agents.items():
                task = await reach.submit(each)
                for kind, (bare, captured) in (await task.result()).items():
                    yield Figure(f"{place}, {kind}: the bare request, p50", bare, "s")
                    yield Figure(f"{place}, {kind}: what capture adds", captured - bare, "s")
                expect((await task.trace()).usage.tokens, 15 * requests * len(_KINDS))


PROBES = [Probe(request)]

if __name__ == "__main__":
    print(json.dumps(as_command(sys.argv[1], int(sys.argv[2]))))
