"""A loop that the engine depends on outlasts an exception that nobody expected."""

import asyncio

import pytest

from reach_core import agent
from tests.support.project import until


@agent
async def double(n: int) -> int:
    return 2 * n


@pytest.fixture(autouse=True)
def quick_restarts(monkeypatch):
    monkeypatch.setattr("reach_core.calls.background._RESTART_AFTER", 0)


def fail_once(monkeypatch, owner, name):
    real, raised = getattr(owner, name), []

    def failing(*arguments, **options):
        monkeypatch.setattr(owner, name, real)
        raised.append(True)
        raise RuntimeError("unexpected")

    monkeypatch.setattr(owner, name, failing)
    return lambda: raised


async def test_results_are_still_awaited(sqlite_project, monkeypatch):
    async with sqlite_project.open() as client:
        task = await client.submit(double, 2)
        has_failed = fail_once(monkeypatch, client._runtime.watcher, "load")
        result = asyncio.create_task(task.result())
        await until(has_failed)
        async with sqlite_project.open(double):
            assert await asyncio.wait_for(result, 30) == 4


async def test_a_worker_still_reports(sqlite_project, monkeypatch):
    async with sqlite_project.open(double) as reach:
        has_failed = fail_once(monkeypatch, reach._worker.presence, "elect")
        await reach.overview.workers(confirm=True)
        await until(has_failed)
        await until(lambda: reach.overview.workers(confirm=True))


async def test_timeouts_are_still_kept(sqlite_project, monkeypatch):
    @agent(timeout=0.1)
    async def hang() -> None:
        await asyncio.Event().wait()

    async with sqlite_project.open(hang) as reach:
        has_failed = fail_once(monkeypatch, reach._worker, "_look_over_runs")
        await reach.submit(hang)
        await until(has_failed)
        await until(reach.review.list)
