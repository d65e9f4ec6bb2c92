"""The duties that come round by the clock."""

import asyncio
from collections.abc import Awaitable, Callable

from reach_core.engine.counters import fold_periods
from reach_core.engine.lease import Lease
from reach_core.engine.presence import Presence
from reach_core.engine.runtime import Runtime
from reach_core.errors import StoreUnavailable
from reach_core.logs import get_logger
from reach_core.upkeep.retention import forget_old_tasks
from reach_core.upkeep.stalls import Stalls
from reach_core.upkeep.takeover import take_over


class Rounds:
    """Every worker takes over from the dead. Only the leader does the rest."""

    def __init__(self, runtime: Runtime, lease: Lease, presence: Presence | None) -> None:
        self._runtime = runtime
        self._lease = lease
        self._presence = presence

    async def run(self) -> None:
        runtime, config, presence = self._runtime, self._runtime.config, self._presence
        local = [config.options(name, agent.options, None) for name, agent in runtime.directory.local.items()]
        patience = min(options.stalled_after for options in (config.defaults, *config.agents.values(), *local))
        tidy_every = min(config.retention / 2, 2 if config.max_finished_tasks else 30)

        def leads() -> bool:
            return bool(presence and presence.leads)

        await asyncio.gather(
            _every(0.5, lambda: self._lease.is_steady, lambda: take_over(runtime, self._lease)),
            _every(min(patience / 4, 15), leads, Stalls(runtime).check),
            _every(tidy_every, leads, lambda: forget_old_tasks(runtime), at_start=True),
            _every(tidy_every, leads, lambda: fold_periods(runtime.session, config.retention), at_start=True),
        )


async def _every(
    seconds: float, allowed: Callable[[], bool], duty: Callable[[], Awaitable[None]], *, at_start: bool = False
) -> None:
    await asyncio.sleep(0 if at_start else seconds)
    while True:
        try:
            if allowed():
                await duty()
        except StoreUnavailable:
            pass  # the session reports an outage, once
        except Exception:
            get_logger().exception("a round of upkeep failed")
            await asyncio.sleep(10)
        await asyncio.sleep(seconds)
