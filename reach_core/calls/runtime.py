"""What the parts of one `Reach` share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar, cast
from urllib.parse import urlsplit

from reach_core.agents.directory import Directory
from reach_core.agents.resources import OpenResources
from reach_core.calls.connection import Connection
from reach_core.calls.interceptor import Interceptor
from reach_core.calls.observers import Observers
from reach_core.calls.subscriptions import Subscriptions
from reach_core.calls.watcher import Watcher
from reach_core.config import Config, suggest
from reach_core.errors import ConfigError, UsageError
from reach_core.plugins import Plugins
from reach_core.storage import Store

_T = TypeVar("_T")


class Runtime:
    def __init__(self, config: Config, extra_plugins: Iterable[object]) -> None:
        self.config = config
        self.plugins = Plugins(disabled=config.plugins.disabled, extra=extra_plugins)
        self.plugins.check(config)
        self.store = self._create_store()
        self.connection = Connection(self.store, config.worker.lease)
        self.watcher = Watcher(self.connection)
        self.subscriptions = Subscriptions(self.connection)
        self.directory = Directory(config, self.plugins, self.store.read)
        self.resources = OpenResources()
        self.services: list[object] = []
        """What the worker's services have yielded."""
        self.interceptor: Interceptor | None = None
        self.last_progress: dict[str, int] = {}
        """For each agent, the last tenth of a second in which this process stored that it had finished a call."""
        self._observers: Observers | None = None
        self._for_deleting: Connection | None = None

    @property
    def observers(self) -> Observers:
        """Started on first use, so that a command that only looks starts none."""
        if self._observers is None:
            found = [] if self.interceptor else self.plugins.collect("reach_metrics", config=self.config)
            self._observers = Observers(found)
        return self._observers

    def service(self, kind: Callable[..., _T]) -> _T:
        """What a service has yielded, by its class. That may be abstract, which `type[...]` would not allow."""
        assert isinstance(kind, type)
        for service in self.services:
            if isinstance(service, kind):
                return cast(_T, service)
        raise UsageError(f"no service of this worker yields a {kind.__name__}: is its plugin installed?")

    async def connection_for_deleting(self) -> Connection:
        """A second connection, opened on first use.

        A full store still takes a batch that only deletes. On `connection`, that would wait behind one that is refused.
        """
        if not self._for_deleting:
            connection = Connection(self._create_store(), self.config.worker.lease)
            await connection.open()
            self._for_deleting = connection
        return self._for_deleting

    async def close(self) -> None:
        closed = UsageError("this Reach was closed while it was still being awaited")
        self.watcher.fail_all(closed)
        self.subscriptions.fail_all(closed)
        await self.directory.close()
        await self.connection.close(closed)
        if self._for_deleting:
            await self._for_deleting.close(closed)
        if self._observers:
            await self._observers.close()

    def _create_store(self) -> Store:
        stores = self.plugins.by_name("reach_storage", "scheme", config=self.config)
        scheme = urlsplit(self.config.storage.partition("//")[0]).scheme
        if scheme not in stores:
            hint = " (install reach-redis)" if scheme in ("redis", "rediss") else suggest(scheme, stores)
            raise ConfigError(f"storage: no store for {scheme!r} URLs{hint}; the schemes are {', '.join(stores)}")
        store: Store = stores[scheme][1].create(self.config.storage, self.config)
        return store
