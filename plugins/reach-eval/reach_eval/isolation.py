"""A copy of the project that has a temporary store, and notifies nobody.

It has no connection to the live store, so it cannot write there.
"""

import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, ClassVar

import reach_core
from reach_core import Config, Notice, Reach, hookimpl


@asynccontextmanager
async def isolated(config: Config) -> AsyncIterator[Reach]:
    with tempfile.TemporaryDirectory(prefix="reach-eval-") as folder:
        changes = {
            "storage": f"sqlite:///{Path(folder, 'store.db')}",
            "escalation": {_Nobody.name: {}},
            "retention": Config.model_fields["retention"].default,
            "max_finished_tasks": None,
            "worker": config.worker.model_copy(update={"drain": 0}),
        }
        async with Reach(config=config.model_copy(update=changes), plugins=[_Silence()]) as reach:
            yield reach


class _Nobody:
    """An escalator that tells nobody."""

    name: ClassVar[str] = "nobody"
    Settings = reach_core.Settings

    def __init__(self, settings: reach_core.Settings) -> None:
        pass

    async def send(self, notice: Notice) -> None:
        pass


class _Silence:
    @hookimpl(tryfirst=True)
    def reach_escalators(self) -> list[type[Any]]:
        return [_Nobody]
