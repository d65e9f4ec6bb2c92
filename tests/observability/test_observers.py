"""An observer that raises or stalls never fails or slows a task."""

import asyncio
import threading

from reach_core import agent, hookimpl
from tests.support.project import until


@agent
async def double(n: int) -> int:
    return 2 * n


class Watcher:
    def __init__(self, *observers):
        self._observers = observers

    @hookimpl
    def reach_metrics(self):
        return [type("Observer", (), {"observe": staticmethod(observe)})() for observe in self._observers]


async def test_tasks_finish_and_other_observers_see_them_while_one_raises_and_one_is_stuck(project, caplog):
    release, stuck, seen = threading.Event(), [], []

    def stall(event):
        stuck.append(event)
        release.wait()

    async with project.open(double, plugins=[Watcher(stall, lambda event: 1 / 0, seen.append)]) as reach:
        try:
            results = await asyncio.gather(*(reach.run(double, n, timeout=30) for n in range(200)))
            await until(lambda: sum(event.ends_task for event in seen) == 200)
            assert len(stuck) == 1  # every task finished while it had not returned from its first event
        finally:
            release.set()
    assert results == [2 * n for n in range(200)]
    assert stuck == seen
    assert caplog.text.count("raised ZeroDivisionError") == 1
