"""A throwaway runtime for testing agents."""

from __future__ import annotations

import asyncio
import tempfile
import time
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from reach_core.agents.directory import AgentRef
from reach_core.agents.resources import Resource
from reach_core.builtin.sqlite.store import SQLiteStore
from reach_core.client.reach import Reach
from reach_core.config import Config, check
from reach_core.config import Settings as BaseSettings
from reach_core.hookspecs import Storage, hookimpl
from reach_core.protocol.ids import is_id
from reach_core.protocol.notice import Notice
from reach_core.testing.crashes import CrashingStore
from reach_core.testing.model import ScriptedModel
from reach_core.worker.takeover import free
from reach_core.worker.worker import Worker

_T = TypeVar("_T")
_FOR_EVER = 1e9
_QUIET_FOR = 0.005
"""How long every call must have waited before the clock may jump."""


class Sandbox(Reach):
    """A `Reach` on the real engine, with a store of its own that is deleted afterwards.

    It reads no `reach.toml` and no `REACH_*` variable: `settings` are that file's keys. Every model is `model`.
    Notices collect in `notices`. Whenever all calls are waiting, the clock jumps to the next timer, so retries and
    sleeps take no time; `skipped` is the sum of the jumps. With `skip_waits=False` only `advance` moves it on.
    It jumps to the deadline of a `receive` only while the test awaits a result or a stream.

    With `replay=True`, an agent starts again from the top after each effect that it records. One that is not
    safe to replay then goes to review, or does something twice.
    """

    def __init__(
        self,
        *agents: AgentRef,
        model: ScriptedModel | None = None,
        replay: bool = False,
        skip_waits: bool = True,
        **settings: Any,
    ) -> None:
        self._replays, self._skips_waits = replay, skip_waits
        self.model = model or ScriptedModel()
        self.notices: list[Notice] = []
        self.skipped = 0.0
        escalation = {"sandbox": {"mask": False}}
        config = check(Config, {"retention": _FOR_EVER, "escalation": escalation, **settings}, "")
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
        self._store.on_recorded = self._replay_soon if self._replays else None
        try:
            await super().__aenter__()
        except BaseException:
            self._folder.cleanup()
            raise
        if self._skips_waits:
            self._runtime.connection.spawn(self._skip_waits())
        self._runtime.connection.spawn(self._recover_from_crashes())
        return self

    async def __aexit__(self, *_: object) -> None:
        with self._folder:
            await super().__aexit__()

    def crash(self, agent: AgentRef, *, after: int | None = None) -> None:
        """Have the agent's worker seem to die, once, so that the call is taken over and replayed.

        It dies when it has recorded `after` children, steps, model answers and sleeps; by default, as it returns.
        """
        self._store.planned[agent if isinstance(agent, str) else agent.name] = after

    def replace(self, resource: Resource[_T], value: _T) -> None:
        """Have `ctx.use` give this value, and never open the resource."""
        self._runtime.resources.replaced[resource] = value

    async def advance(self, seconds: float) -> None:
        """Move the clock on, and let the timers that are then due ring."""
        self.skipped += seconds
        await self._runtime.connection.flush()  # its reply sets the engine's clock

    async def _recover_from_crashes(self) -> None:
        while await self._store.crashed.wait():
            self._store.crashed.clear()
            for key, token in self._store.dead_claims().items():
                await free(self._runtime, key, token)

    def _replay_soon(self, key: str) -> None:
        if self._worker and (run := self._worker.runs.get(key)) and run.options.repeatable:
            # Like the end of an attempt, this lets running steps be recorded first.
            run.conclude(run.hand_back, awaits=lambda ticket: not ticket.is_abandoned, succeeded=False)

    async def _skip_waits(self) -> None:
        connection = self._runtime.connection
        while True:
            await asyncio.sleep(_QUIET_FOR)
            if (worker := self._worker) and await self._is_idle(worker):
                next_timer = min(filter(None, (connection.clock.next_timer, self._store.next_due)), default=0)
                wait = next_timer - connection.now()
                if wait > 0 and not self._may_yet_send(worker, next_timer):
                    await self.advance(wait + 0.001)

    async def _is_idle(self, worker: Worker) -> bool:
        """Whether all the worker's calls wait, and the store has no other for it, ready or just claimed."""
        if not _is_quiet(worker):
            return False
        await self._runtime.connection.flush()
        queues = await self._store.queues()
        held = sum(queue.held for queue in queues)
        ready = any(queue.ready and queue.name.partition(":")[0] in worker.served for queue in queues)
        return not ready and held == len(worker.runs) and _is_quiet(worker)

    def _may_yet_send(self, worker: Worker, until: float) -> bool:
        """Whether a jump to that time would pass a signal's deadline, while the test is free to send the signal."""
        runtime = self._runtime
        streams = [each for topic, some in runtime.subscriptions.by_topic.items() if is_id(topic) for each in some]
        if runtime.watcher.oldest_task or any(each.is_waiting and each.seen for each in streams):
            return False
        waits = [wait for run in worker.runs.values() for wait in run.waits]
        return any(wait.mailbox and wait.until and wait.until <= until + 0.01 for wait in waits)


def _is_quiet(worker: Worker) -> bool:
    return all(run.slot.has_waited(_QUIET_FOR) and run.waits for run in worker.runs.values())


class _Plugin:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    @hookimpl
    def reach_storage(self) -> list[Storage]:
        return [Storage("sandbox", self._create_store)]

    def _create_store(self, url: str, config: Config) -> SQLiteStore:
        """The worker's store is made first. Retention then asks for one of its own."""
        sandbox = self._sandbox
        if not sandbox._opened:
            return sandbox._store
        return SQLiteStore(sandbox._store.path, clock=lambda: time.time() + sandbox.skipped)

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
