"""What is far past a limit is refused before it is copied, so a process under a memory cap survives it."""

import resource

import pytest

from tests.support.project import until

APP = """
    import resource
    from typing import Any
    from pydantic import BaseModel
    from reach_core import Context, LimitExceeded, Reach, agent

    class Page(BaseModel):
        text: str

    def nested():
        value = []
        for _ in range(100_000):
            value = [value]
        return value

    # Each takes at most 300 MB, and as JSON would not fit beside itself.
    MAKE = {
        "text": lambda: "x" * 300_000_000,
        "shared text": lambda: {"pages": ["x" * 1_000_000] * 5000},
        "shared lists": lambda: [[[0] * 2000] * 2000] * 2000,
        "models": lambda: [Page(text="x" * 1_000_000)] * 5000,
        "nested": nested,
    }

    @agent
    async def take(value: Any) -> None:
        pass

    @agent
    async def as_input(kind: str) -> None:
        async with Reach() as client:
            await client.submit(take, MAKE[kind]())

    @agent
    async def as_child_input(ctx: Context, kind: str) -> None:
        await ctx.call(take, MAKE[kind]())

    @agent
    async def as_result(kind: str) -> Any:
        return MAKE[kind]()
"""
LIMITS = {
    "text": "payload_bytes",
    "shared text": "payload_bytes",
    "shared lists": "payload_bytes",
    "models": "payload_bytes",
    "nested": "payload_depth",
}


@pytest.mark.parametrize("place", ["as_input", "as_child_input", "as_result"])
async def test_a_value_far_over_a_limit_is_refused_by_name_under_a_memory_cap(sqlite_project, place):
    sqlite_project.app(APP)
    worker = sqlite_project.start("worker", f"--agent={place}")
    async with sqlite_project.open() as client:
        await until(client.overview.workers)
        resource.prlimit(worker.pid, resource.RLIMIT_DATA, (500_000_000, 500_000_000))
        for kind, limit in LIMITS.items():
            task = await client.submit(place, kind)

            async def ended(task=task, kind=kind):
                assert worker.poll() is None, f"{kind} killed the worker"
                return (status := await task.status()).ended_at and status

            status = await until(ended)
            assert (status.state, status.calls) == ("failed", 1)
            assert f"limits.{limit}" in status.reason
        assert await client.tasks(agent="take") == []
