import json

import pytest
from reach_batch.export import export
from reach_batch.starting import Order, start
from reach_batch.status import read_status

from tests.support.project import until


class Batches:
    """Drives batches from inside the test's process. Their agents must be installed, as by `project.app`."""

    def __init__(self, folder):
        self.folder = folder

    async def start(self, reach, agent, content, file="in.csv", name="b", **options):
        (self.folder / file).write_bytes(content.encode() if isinstance(content, str) else content)
        return await start(reach, Order(agent=agent, file=self.folder / file, name=name, **options))

    async def status(self, reach, batch):
        return await read_status(reach, await batch.reread())

    async def until(self, reach, batch, state="finished"):
        """Wait until the batch is in the state, with no row running."""

        async def reached():
            status = await self.status(reach, batch)
            return status.state == state and not status.running and status

        return await until(reached)

    async def export(self, reach, batch):
        await export(reach, await batch.reread(), path := self.folder / "out.jsonl")
        return [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.fixture
def batches(tmp_path):
    return Batches(tmp_path)
