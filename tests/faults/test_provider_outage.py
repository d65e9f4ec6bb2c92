"""A model provider that is down holds work back, and costs it nothing."""

import asyncio
import time

import pytest

from tests.faults.sizes import report, size
from tests.support.model_server import ModelServer, Reply
from tests.support.project import until

APP = """
    from reach_core import Context, agent

    @agent
    async def ask(ctx: Context, n: int) -> str:
        return await ctx.complete("Repeat it.", str(n))
"""


@pytest.mark.timeout(size(short=120, full=1500))
async def test_the_queue_waits_out_a_provider_s_outage_and_then_drains(project):
    count, seconds = size(short=(300, 2), full=(5000, 600))
    # At the short size, a call that spent its retries on the outage would be in review within a second.
    project.configure(
        **size(short={"defaults": {"backoff": 0.02}, "worker": {"unload_after": 1}}, full={"defaults": {}})
    )
    down = True
    with ModelServer(lambda request: Reply("down", status=503) if down else request.user) as provider:
        project.configure(models={"default": provider.settings()}, log_level="warning")
        project.app(APP)
        async with project.open() as client:
            tasks = await asyncio.gather(*(client.submit("ask", n) for n in range(count)))
            workers = [project.start("worker", "--agent=ask") for _ in range(2)]
            await until(lambda: len(provider.requests) >= 5, within=60)
            await asyncio.sleep(seconds)
            assert await client.review.list() == []
            assert not any((await client.overview.finished_tasks()).values())

            down, refused, back_at = False, len(provider.requests), time.monotonic()
            results = await asyncio.gather(*(task.result() for task in tasks))
            drained_in = time.monotonic() - back_at
    assert results == [str(n) for n in range(count)]
    answered = [request.user for request in provider.requests[refused:]]
    assert len(answered) == len(set(answered))
    report(
        "provider outage",
        tasks=count,
        seconds=seconds,
        requests_refused=refused,
        requests_after=len(answered),
        first_answer_after=provider.requests[refused].time - back_at,
        drained_after=drained_in,
        log_lines=sum(len(worker.log.read_text().splitlines()) for worker in workers),
    )
