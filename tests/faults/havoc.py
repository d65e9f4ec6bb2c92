"""Three workers and a client, and the faults that are done to them."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from random import Random
from types import ModuleType
from typing import NamedTuple

from tests.faults import submitter, trees
from tests.support.project import until


class Workload(NamedTuple):
    agents: ModuleType
    names: list[str]
    client: ModuleType


TREES = Workload(trees, ["branch", "leaf", "blocking", "relay"], submitter)


class Havoc:
    """The seed fixes the trees, the order of the faults and their victims. Where each lands is up to the scheduler."""

    def __init__(self, project, *, seed, count, per_second, lease, redis=None, proxy=None, workload=TREES):
        self.workload = workload
        self.project, self.redis, self.proxy = project, redis, proxy
        self.seed, self.count, self.per_second, self.lease = seed, count, per_second, lease
        self.random = Random(seed)
        self.faults = Counter()
        self.workers = []
        self.client = None

    async def run(self, faults=None):
        """Go through every fault in a random order, again and again, until all trees are submitted."""
        faults = faults or [self.kill, self.freeze, self.terminate, self.kill_client]
        faults += [self.kill_redis, self.cut_connections, self.lose_replies] if self.proxy else []
        self.project.configure(apps=[self.workload.agents.__file__, *self.project.settings.get("apps", [])])
        # So few waiters fit in memory that some are unloaded, and some are not.
        self.project.configure(worker={"lease": self.lease, "max_waiting": 10, "drain": 0.05})
        self.workers = [self._start_worker() for _ in range(3)]
        await self.until_all_serve()
        self._start_client()
        order = []
        while self.client.poll() is None or len(self.faults) < len(faults):
            order = order or self.random.sample(faults, len(faults))
            await asyncio.sleep(self.random.uniform(0.1, 0.6))
            await (fault := order.pop(0))(self.random.randrange(3))
            self.faults[fault.__name__] += 1
        assert self.client.returncode == 0

    async def stop(self):
        for worker in self.workers:
            worker.terminate()
        await until(lambda: all(worker.poll() == 0 for worker in self.workers), within=60)

    async def kill(self, victim):
        await self._freeze_in_a_call(victim)
        self.workers[victim].kill()
        self.workers[victim] = self._start_worker()

    async def freeze(self, victim):
        await self._freeze_in_a_call(victim)
        await asyncio.sleep(self.lease + 1.5)
        self.workers[victim].send_signal(signal.SIGCONT)

    async def terminate(self, victim):
        await self._freeze_in_a_call(victim)
        self.workers[victim].terminate()
        self.workers[victim].send_signal(signal.SIGCONT)
        assert await asyncio.to_thread(self.workers[victim].wait, 60) == 0
        self.workers[victim] = self._start_worker()

    async def kill_client(self, _):
        self.client.kill()
        if self.client.wait():
            self._start_client()

    async def kill_redis(self, _):
        await self.until_all_serve()
        self.redis.kill()
        await asyncio.sleep(self.random.uniform(0, 1.5 * self.lease))
        await asyncio.to_thread(self.redis.start)

    async def cut_connections(self, _):
        await self.until_all_serve()
        for _ in range(5):
            self.proxy.cut()
            await asyncio.sleep(0.05)

    async def lose_replies(self, _):
        await self.until_all_serve()
        lost = self.proxy.lost
        self.proxy.lose_replies(10)
        await until(lambda: self.proxy.lost >= lost + 10)

    async def until_all_serve(self):
        """A worker that cannot reach its store at start-up says so and exits, which is not what is tested here."""
        await until(lambda: all(map(self._serves, self.workers)), within=60)

    async def _freeze_in_a_call(self, victim):
        """Stop the worker while a leaf has work left, so that a fault does not fall between two calls."""
        worker = self.workers[victim]
        await until(lambda: self._serves(worker), within=60)
        (ledger := self.project.folder / f"ledger-{worker.pid}.jsonl").touch()
        with ledger.open() as notes:
            notes.seek(0, os.SEEK_END)

            def has_just_begun_one():
                whole = [json.loads(line) for line in notes if line.startswith('{"event": "start"') and "}" in line]
                return any(line["at"] + line.get("works_for", 0) > time.time() + 0.02 for line in whole)

            await until(lambda: has_just_begun_one() or self.client.poll() is not None, within=120)
        worker.send_signal(signal.SIGSTOP)

    def _serves(self, worker):
        assert worker.poll() is None, f"a worker ended by itself:\n{worker.log.read_text()[-2000:]}"
        with worker.log.open() as log:
            return "worker started" in log.read(2000)

    def _start_worker(self):
        return self.project.start("worker", *(f"--agent={name}" for name in self.workload.names), env=_environment())

    def _start_client(self):
        command = [sys.executable, "-m", self.workload.client.__name__]
        command += map(str, (self.seed, self.count, self.per_second))
        with (self.project.folder / submitter.ACCEPTED).open("a") as output:
            self.client = subprocess.Popen(
                command, cwd=self.project.folder, env=_environment(), stdout=output, start_new_session=True
            )
        self.project.processes.append(self.client)


def _environment():
    """For processes that import from `tests`."""
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
