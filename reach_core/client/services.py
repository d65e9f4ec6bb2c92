"""Entering the plugins' services around a worker."""

import asyncio
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial
from typing import Any

from reach_core.agents.agent import Agent
from reach_core.calls.runtime import Runtime
from reach_core.errors import ConfigError, StoreUnavailable


class Services:
    def __init__(self, runtime: Runtime) -> None:
        self.agents: list[Agent[Any, Any]] | None = []
        """What the services add to the worker's agents. `None` once it is too late for that."""
        self.worker_started = asyncio.Event()
        self._runtime = runtime
        self._stack = AsyncExitStack()

    async def enter(self, reach: object) -> list[Agent[Any, Any]]:
        """Enter each service, and return the agents that they add. One that fails is reported and left out."""
        runtime = self._runtime
        self._stack.callback(runtime.services.clear)
        for plugin, service in runtime.plugins.collect("reach_services", config=runtime.config):
            try:
                manager = service(reach)
                runtime.services.append(await manager.__aenter__())
            except (ConfigError, StoreUnavailable):
                raise
            except Exception as error:
                runtime.plugins.report(plugin, f"its service failed to start: {type(error).__name__}: {error}")
            else:
                self._stack.push_async_callback(partial(self._leave, plugin, manager))
        added, self.agents = self.agents or [], None
        return added

    async def close(self) -> None:
        await self._runtime.resources.close()
        await self._stack.aclose()

    async def _leave(self, plugin: str, manager: AbstractAsyncContextManager[object]) -> None:
        try:
            await manager.__aexit__(None, None, None)
        except Exception as error:
            self._runtime.plugins.report(plugin, f"its service failed to stop: {type(error).__name__}: {error}")
