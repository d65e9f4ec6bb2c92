"""A throwaway runtime for testing agents."""

from __future__ import annotations

import asyncio
import tempfile
import time
from pathlib import Path
from typing import Any, ClassVar, Self

from reach_core.agents.directory import AgentRef
from reach_core.client.reach import Reach
from reach_core.config import Config, check
from reach_core.config import Settings as BaseSettings
from reach_core.engine.lease import Lease
from reach_core.engine.session import resolve
from reach_core.engine.worker import Worker
from reach_core.escalation.notice import Notice
from reach_core.hookspecs import Storage, hookimpl
from reach_core.testing.crashes import CrashingStore
from reach_core.testing.model import ScriptedModel
from reach_core.upkeep.takeover import take_over

_FOR_EVER = 1e9


class Sandbox(Reach):
    """A `Reach` on the real engine, with a store of its own that is deleted afterwards.

    It reads no `reach.toml` and no `REACH_*` variable: `settings` are that file's keys. Every model is `model`.
    Notices collect in `notices`. Whenever all calls are waiting, the clock jumps to the next timer, so retries and
    sleeps take no time; `skipped` is the sum of the jumps.
    """

    def __init__(self, *agents: AgentRef, model: ScriptedModel | None = None, **settings: Any) -> None:
        self.model = model or ScriptedModel()
        self.notices: list[Notice] = []
        self.skipped = 0.0
        config = check(Config, {"retention": _FOR_EVER, "escalation": {"sandbox": {}}, **settings}, "")
        own = [agent.options for agent in agents if not isinstance(agent, str)]
        layers = [config.defaults, *config.lanes.values(), *config.tags.values(), *config.agents.values(), *own]
        scripted = {"adapter": "scripted", "model": "scripted"}
        models = {name: config.models.get(name, {}) | scripted for name in {"default", *(o.model for o in layers)}}
        worker = config.worker.model_copy(update={"lease": _FOR_EVER, "drain": 0})
        config = config.model_copy(update={"storage": "sandbox://", "models": models, "worker": worker})
        super().__init__(agents, config=config, plugins=[_Plugin(self)])

    async def __aenter__(self) -> Self:
        self._folder = tempfile.TemporaryDirectory(prefix="reach-")
        self._store = CrashingStore(Path(self._folder.name, "reach.db"), lambda: time.time() + self.skipped)
        try:
            await super().__aenter__()
        except BaseException:
            self._folder.cleanup()
            raise
        self._runtime.session.spawn(self._skip_waits())
        self._runtime.session.spawn(self._recover_from_crashes())
        return self

    async def __aexit__(self, *_: object) -> None:
        with self._folder:
            await super().__aexit__()

    def crash(self, agent: AgentRef, *, after: int | None = None) -> None:
        """Have the agent's worker seem to die, once, so that the call is taken over and replayed.

        It dies when it has recorded `after` children, steps, model answers and sleeps; by default, as it returns.
        """
        self._store.planned[agent if isinstance(agent, str) else agent.name] = after

    async def _recover_from_crashes(self) -> None:
        while await self._store.crashed.wait():
            self._store.crashed.clear()
            await take_over(self._runtime, _SteadyLease(self._runtime.session))

    async def _skip_waits(self) -> None:
        session = self._runtime.session
        while True:
            await asyncio.sleep(0.005)
            if (worker := self._worker) and _is_quiet(worker):
                await session.flush()
                queues = await self._store.queues()
                held = sum(queue.held for queue in queues)
                ready = any(queue.ready and queue.name.partition(":")[0] in worker.services for queue in queues)
                if not ready and held == len(worker.runs) and _is_quiet(worker):
                    await self._jump(worker)

    async def _jump(self, worker: Worker) -> None:
        session, runs = self._runtime.session, list(worker.runs.values())
        timers = {future: wait.until for run in runs for future, wait in run.activity.waits.items() if wait.until}
        deadlines = {run: min(run.deadlines.values()) for run in runs if run.deadlines and not run.pins}
        due = min([*timers.values(), *deadlines.values(), self._store.next_due or float("inf")])
        if not session.now() < due < float("inf"):
            return
        self.skipped += due - session.now() + 0.001
        await session.flush()  # its reply sets the engine's clock
        for future, until in timers.items():
            if until <= due:
                resolve(future, None)
        for run, deadline in deadlines.items():
            if deadline <= due and not run.activity.ended:
                run.hand_back()  # its replay finds the deadline past


def _is_quiet(worker: Worker) -> bool:
    activities = [run.activity for run in worker.runs.values()]
    hurried = any(wait.code in ("replay", "review") for each in activities for wait in each.waits.values())
    return not hurried and all(activity.is_settled(0.005) for activity in activities)


class _SteadyLease(Lease):
    """A crash here is certain, so there is no need to wait and see whether the store was merely away."""

    is_steady = True


class _Plugin:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    @hookimpl
    def reach_storage(self) -> list[Storage]:
        return [Storage("sandbox", lambda url, config: self._sandbox._store)]

    @hookimpl
    def reach_adapters(self) -> list[type[Any]]:
        return [self._sandbox.model.adapter()]

    @hookimpl
    def reach_escalators(self) -> list[type[Any]]:
        notices = self._sandbox.notices

        class Collector:
            name: ClassVar[str] = "sandbox"
            Settings = BaseSettings

            def __init__(self, settings: BaseSettings) -> None:
                pass

            async def send(self, notice: Notice) -> None:
                notices.append(notice)

        return [Collector]
