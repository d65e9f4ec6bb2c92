"""The `/metrics` port. One process serves the sums of all; the others stand by to take over."""

import logging
import threading
from pathlib import Path

from prometheus_client import CollectorRegistry, start_http_server

from reach_core import Config
from reach_prometheus.counts import try_lock
from reach_prometheus.gauges import StoreGauges
from reach_prometheus.settings import PrometheusSettings
from reach_prometheus.totals import Totals

_TRY_EVERY = 0.5


class Endpoint(threading.Thread):
    def __init__(self, config: Config, settings: PrometheusSettings, folder: Path) -> None:
        super().__init__(name="prometheus endpoint", daemon=True)
        self._settings = settings
        self._lock_file = folder / "endpoint.lock"
        self._registry = CollectorRegistry()
        self._registry.register(Totals(folder))
        self._registry.register(StoreGauges(config))
        self._closing = threading.Event()
        self._has_warned = False

    def run(self) -> None:
        while not self._closing.is_set():
            if lock := try_lock(self._lock_file):
                try:
                    self._serve()
                finally:
                    lock.release()
            self._closing.wait(_TRY_EVERY)

    def close(self) -> None:
        self._closing.set()
        self.join()

    def _serve(self) -> None:
        host, port = self._settings.host, self._settings.port
        try:
            server, _ = start_http_server(port, host, self._registry)
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                message = "metrics are counted, but not served until %s:%d is free (%s); see [prometheus] in reach.toml"
                logging.getLogger("reach").warning(message, host, port, error.strerror)
            return
        self._closing.wait()
        server.shutdown()
        server.server_close()
