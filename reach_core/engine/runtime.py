"""What the parts of one `Reach` share."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from urllib.parse import urlsplit

from reach_core.agents.directory import Directory
from reach_core.config import Config, suggest
from reach_core.engine.observers import Observers
from reach_core.engine.outcomes import Outcomes
from reach_core.engine.session import Session
from reach_core.errors import ConfigError, UsageError
from reach_core.plugins import Plugins
from reach_core.storage import Store


class Runtime:
    def __init__(self, config: Config, extra_plugins: Iterable[object]) -> None:
        self.config = config
        self.plugins = Plugins(disabled=config.plugins.disabled, extra=extra_plugins)
        self.plugins.check(config)
        self.store = self._create_store()
        self.session = Session(self.store, config.worker.lease)
        self.outcomes = Outcomes(self.session)
        self.directory = Directory(config, self.plugins, self.store.read)
        self.signs_of_life: dict[str, int] = {}
        """For each agent, the last tenth of a second in which this process stored that it had finished a call."""

    @cached_property
    def observers(self) -> Observers:
        return Observers(self.plugins.collect("reach_metrics", self.config))

    async def close(self) -> None:
        closed = UsageError("this Reach was closed while it was still being awaited")
        self.outcomes.abandon(closed)
        await self.session.close(closed)
        if "observers" in vars(self):
            await self.observers.close()

    def _create_store(self) -> Store:
        stores = self.plugins.by_name("reach_storage", self.config, "scheme")
        scheme = urlsplit(self.config.storage.partition("//")[0]).scheme
        if scheme not in stores:
            hint = " (install reach-redis)" if scheme in ("redis", "rediss") else suggest(scheme, stores)
            raise ConfigError(f"storage: no store for {scheme!r} URLs{hint}; the schemes are {', '.join(stores)}")
        store: Store = stores[scheme][1].create(self.config.storage, self.config)
        return store
